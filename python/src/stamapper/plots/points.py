"""The cells of the report's map, packed into seven bytes each."""

import base64
from typing import Any

import numpy as np
import pandas as pd

from stamapper.explain.composition import sections
from stamapper.plots.style import CONFIDENCE
from stamapper.result import Result

MOST_CELLS = 1_000_000


def map_data(result: Result, colours: dict[str, str]) -> dict[str, Any] | None:
    """What page/map.js draws: the cells that have coordinates, by section, and in random order within one."""
    if result.coordinates is None:
        return None
    placed = np.flatnonzero(np.isfinite(result.coordinates[:, :2]).all(axis=1))
    if not len(placed):
        return None
    section = sections(result)
    cells = np.random.default_rng(0).permutation(placed)[:MOST_CELLS]
    cells = cells[np.argsort(section.codes[cells], kind="stable")]
    codes, starts, sizes = np.unique(section.codes[cells], return_index=True, return_counts=True)
    points = result.coordinates[cells, :2].astype(float)
    points -= np.minimum.reduceat(points, starts).repeat(sizes, axis=0)
    extents = np.maximum.reduceat(points, starts)
    longest = extents.max(axis=1, keepdims=True).clip(1e-30)
    points /= longest.repeat(sizes, axis=0)
    arrays = {
        "xy": (points * 65535).round().astype("<u2"),
        "label": pd.Index(list(colours)).get_indexer(result.column("label"))[cells].astype("<u2"),
        "confidence": (np.nan_to_num(result.column("confidence").to_numpy()[cells]) * 100).round().astype("u1"),
    }
    return {
        "shown": len(cells),
        "unplaced": len(result.cells) - len(placed),
        "sampled": len(cells) < len(placed),
        "names": list(colours),
        "colours": list(colours.values()),
        "ramp": CONFIDENCE,
        "sections": [
            {"name": section.categories[code], "start": int(start), "size": int(size), "extent": extent.tolist()}
            for code, start, size, extent in zip(codes, starts, sizes, extents / longest, strict=True)
        ],
        **{name: base64.b64encode(array.tobytes()).decode() for name, array in arrays.items()},
    }

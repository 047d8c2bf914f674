"""Neighbours in the tissue."""

import numpy as np
import pandas as pd


def spatial_neighbours(
    coordinates: np.ndarray, sections: pd.Categorical, k: int, rows: np.ndarray | None = None, workers: int = 1
) -> np.ndarray:
    """(rows, k) positions of the nearest other cells in the same section, for `rows` or for all cells.

    A cell stands in for neighbours that it lacks, as one without coordinates or in a tiny section does.
    """
    from scipy.spatial import cKDTree

    rows = np.arange(len(coordinates)) if rows is None else rows
    found = np.repeat(rows.astype(np.int32)[:, None], k, axis=1)
    slot = np.full(len(coordinates), -1, dtype=np.int32)
    slot[rows] = np.arange(len(rows))
    placed = np.flatnonzero(np.isfinite(coordinates).all(axis=1))
    placed = placed[np.argsort(sections.codes[placed], kind="stable")]
    for members in np.split(placed, np.flatnonzero(np.diff(sections.codes[placed])) + 1):
        asked, n = members[slot[members] >= 0], min(k, len(members) - 1)
        if n < 1 or not len(asked):
            continue
        tree = cKDTree(coordinates[members], balanced_tree=False)
        near = members[tree.query(coordinates[asked], n + 1, workers=workers if len(asked) > 20_000 else 1)[1]]
        # Among cells at one point, a cell need not be its own first neighbour.
        found[slot[asked], :n] = np.where(near[:, 1:] == asked[:, None], near[:, :1], near[:, 1:])
    return found

"""Tables of cell metadata, joined to the counts by ID."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from stamapper.errors import InputError, listed
from stamapper.inputs.gene_names import NAME_COLUMN
from stamapper.inputs.source import Source, text_index
from stamapper.inputs.text import Table, as_frame, open_table

IDS = (
    "cellid",
    "cell",
    "entityid",
    "barcode",
    "barcodes",
    "cellbarcode",
    "cellname",
    "cells",
    "obsnames",
    "id",
    "index",
)
AXES = (
    "{}centroid",
    "center{}",
    "center{}globalpx",
    "centroid{}",
    "{}slidemm",
    "global{}",
    "spatial{}",
    "{}coord",
    "{}um",
    "{}",
)
SHORTENED_ID = r"\d(\.\d+)?[eE]\+0\d"  # too small for a spreadsheet to have rounded it
REFORMATTED_ID = re.compile(r"\d([.,]\d+)?E\+\d+|\d{1,3}([,.\s]\d{3}){2,}", re.IGNORECASE)


def plain(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\s_.()-]", "", name.casefold())


def axes(columns: Iterable[str]) -> list[str]:
    """The columns that hold x and y, or none. `_X` and `_Y` in a loom file are an embedding."""
    found = {plain(name): name for name in columns if not name.startswith("_")}
    pairs = ([found.get(pattern.format(axis)) for axis in "xy"] for pattern in AXES)
    return next(([x, y] for x, y in pairs if x and y), [])


def id_places(table: Table) -> list[int]:
    """The columns that name a cell: one, none, or CosMx's field of view and the cell's number within it."""
    if "fov" in table.names and "cell_ID" in table.names:
        return [table.names.index("fov"), table.names.index("cell_ID")]
    names = [plain(name) for name in table.names]
    if names[:2] == ["fov", "cellid"]:
        return [0, 1]
    seen = {place: [row[place] for row in table.preview] for place in range(len(names))}
    unnamed = [place for place, name in enumerate(names) if not name and "".join(seen[place] or "?").strip()]
    text = [place for place, numeric in enumerate(table.numeric) if not numeric]
    # pandas and R write row numbers in an unnamed column, also when there are IDs beside them.
    options = [
        *(place for place in unnamed if place in text),
        *(names.index(name) for name in IDS if name in names),
        *(place for place in text if NAME_COLUMN.fullmatch(table.names[place])),
        *unnamed,
        *(place for place in text if len(set(seen[place])) > 0.9 * len(seen[place]) or place == 0),
    ]
    return options[:1]


def _as_written(ids: pd.Series) -> pd.Series:
    """Whole numbers as the vendor wrote them: pandas turns 7 into 7.0, and R turns 100000 into 1e+05."""
    if ids[:1000].str.fullmatch(r"\d+\.0").all():
        return ids.str.removesuffix(".0")
    if (short := ids.str.contains("+", regex=False)).any() and (short := ids.str.fullmatch(SHORTENED_ID)).any():
        return ids.mask(short, ids[short].map(lambda text: f"{float(text):.0f}"))
    return ids


def _names(path: Path, ids: pd.DataFrame) -> pd.Index:
    if ids.isna().any(axis=None) or (ids == "").any(axis=None):
        raise InputError(f"A row of {path} has values but no cell ID. Give each row one, or remove it.")
    ids = ids.apply(_as_written)
    if changed := [name for name in ids[:1000].to_numpy().ravel() if REFORMATTED_ID.fullmatch(name)]:
        raise InputError(f"A spreadsheet has changed the cell IDs in {path} ({changed[0]}). Use the original file.")
    first, *others = (part for _, part in ids.items())
    return text_index(first + "_" + others[0] if others else first)


def with_ids(table: Table, frame: pd.DataFrame, ids: list[int]) -> pd.DataFrame:
    """A frame whose columns are places in `table`, with the cells' names as its index and the table's names on top."""
    frame = frame.set_axis(_names(table.path, frame[ids]) if ids else text_index(frame.index))
    frame = frame.drop(columns=ids if len(ids) == 1 else []).rename(columns=table.names.__getitem__)
    return frame.loc[:, (frame.columns != "") & ~frame.columns.duplicated()]


def empty_rows(frame: pd.DataFrame, among: np.ndarray) -> np.ndarray:
    empty = among.copy()
    for _, values in frame.items():
        if empty.any():
            empty &= (values.isna() | (values == "")).to_numpy()
    return empty


def read_metadata(path: Path) -> pd.DataFrame:
    table = open_table(path)
    ids = id_places(table) or [0]
    places = range(len(table.names))
    if not (chunks := [batch.columns for batch in table.batches([], places)]):
        raise InputError(f"{path} has no rows. Give a table with a row for each cell.")
    frame = as_frame(table, places, chunks, text=ids)
    return with_ids(table, frame[~empty_rows(frame, np.ones(len(frame), bool))], ids)


def with_columns(source: Source, obs: pd.DataFrame) -> Source:
    """The source with more cell metadata, in its order, and with the coordinates found there."""
    obs = obs.rename(columns={name: "section" for name in obs if name.casefold() == "section" and "section" not in obs})
    coordinates = source.coordinates
    if pair := axes(obs):
        numbers = obs[pair].apply(pd.to_numeric, errors="coerce")
        if (wrong := (numbers.isna() & obs[pair].notna() & (obs[pair] != "")).to_numpy()).any():
            example = obs[pair].to_numpy()[wrong][0]
            raise InputError(
                f"The coordinates given for {source.name} include {example!r}. Make {listed(pair)} plain numbers."
            )
        coordinates = numbers.to_numpy(np.float64)
    return replace(
        source,
        columns=list(dict.fromkeys([*source.columns, *obs])),
        column=lambda key: obs[key] if key in obs else source.column(key),
        coordinates=coordinates,
        copy=None,
    )


def attach(source: Source, path: Path) -> Source:
    """The source with a table of metadata, whose rows may be in any order and may include other cells."""
    obs = read_metadata(path)
    if not obs.index.equals(source.names):
        if not obs.index.is_unique:
            twice = listed(obs.index[obs.index.duplicated()].unique(), 3)
            raise InputError(f"{path} lists cells more than once ({twice}). Give each cell one row.")
        rows = obs.index.get_indexer(source.names)
        if absent := listed(source.names[rows < 0], 3):
            raise InputError(
                f"{path} lacks {(rows < 0).sum():,} of the {len(source):,} cells ({absent}); "
                f"its IDs are {listed(obs.index, 3)}. Give the metadata of the same run, with the IDs in one column."
            )
        obs = obs.iloc[rows]
    return replace(with_columns(source, obs), files=(*source.files, path))

"""Tables of cell metadata, joined to the counts by ID."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from stamapper.errors import InputError, listed
from stamapper.inputs.source import Source, text_index
from stamapper.inputs.text import Table, open_table, read_frame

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
ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)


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
    used = [place for place, name in enumerate(names) if name or not table.preview or table.preview[0][place].strip()]
    unnamed = [place for place in used if not names[place]][:1]
    # pandas and R write row numbers in an unnamed column, also when there are IDs beside them.
    if unnamed and not table.numeric[unnamed[0]]:
        return unnamed
    named = [names.index(name) for name in IDS if name in names][:1]
    return named or unnamed or [place for place in used[:1] if not table.numeric[place]]


def with_ids(table: Table, frame: pd.DataFrame, ids: list[int]) -> pd.DataFrame:
    """A frame whose columns are places in `table`, with the cells' names as its index and the table's names on top."""
    if ids:
        names = frame[ids[0]] if len(ids) == 1 else frame[ids[0]] + "_" + frame[ids[1]]
        if names.hasnans or (frame[ids] == "").any(axis=None):
            raise InputError(f"A row of {table.path} has values but no cell ID. Give each row one, or remove it.")
        if rounded := [name for name in names[:1000] if ROUNDED_ID.fullmatch(name)]:
            raise InputError(
                f"A spreadsheet rounded the cell IDs in {table.path} ({rounded[0]}). Use the original file."
            )
        frame = frame.set_axis(text_index(names)).drop(columns=ids if len(ids) == 1 else [])
    frame = frame.rename(columns=lambda place: table.names[place]).set_axis(text_index(frame.index))
    return frame.loc[:, (frame.columns != "") & ~frame.columns.duplicated()]


def empty_rows(frame: pd.DataFrame) -> np.ndarray:
    return (frame.isna() | (frame == "")).all(axis=1).to_numpy()


def read_metadata(path: Path) -> pd.DataFrame:
    table = open_table(path)
    ids = id_places(table) or [0]
    frame = read_frame(table, range(len(table.names)), text=ids)
    return with_ids(table, frame[~empty_rows(frame)], ids)


def with_columns(source: Source, obs: pd.DataFrame) -> Source:
    """The source with more cell metadata, in its order, and with the coordinates found there."""
    obs = obs.rename(columns={name: "section" for name in obs if name.casefold() == "section" and "section" not in obs})
    coordinates = source.coordinates
    if pair := axes(obs):
        numbers = obs[pair].apply(pd.to_numeric, errors="coerce")
        if (wrong := (numbers.isna() & obs[pair].notna() & (obs[pair] != "")).to_numpy()).any():
            example = obs[pair].to_numpy()[wrong][0]
            raise InputError(
                f"The coordinates of {source.name} include {example!r}. Make {listed(pair)} plain numbers."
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

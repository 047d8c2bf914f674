"""Results as h5ad: the query with the keys that `Result.add_to` adds, or the result alone."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd

from stamapper.errors import InputError
from stamapper.inputs.annotated import quietly, read_names
from stamapper.inputs.cells import Cells
from stamapper.inputs.joined import annotations, stored_blocks
from stamapper.inputs.sections import as_text
from stamapper.inputs.source import RAW
from stamapper.result import Result, storable

CHUNK = 1 << 16  # values in an HDF5 chunk


def _put(group: h5py.Group, key: str, value: Any) -> None:
    # pandas 3 keeps text in arrays that anndata writes in a form its older versions and R cannot read.
    with ad.settings.override(allow_write_nullable_strings=True):
        try:
            ad.io.write_elem(group, key, _plain(value))
        except OSError:
            raise
        except Exception as error:  # anndata's writers share no kind of exception
            cause = " ".join([str(error), *getattr(error, "__notes__", [])])
            raise InputError(
                f"h5ad cannot hold the query's {key} ({cause}). Write .parquet, or remove that."
            ) from error


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, pd.Categorical) and isinstance(value.categories.dtype, pd.StringDtype):
        return value.rename_categories(value.categories.astype(object))
    if isinstance(value, pd.DataFrame):
        value = value.set_axis(value.index.astype(object)) if isinstance(value.index.dtype, pd.StringDtype) else value
        value = value.set_axis(storable(list(map(str, value))), axis=1)
        for key, column in value.items():
            if isinstance(column.dtype, pd.CategoricalDtype):
                value[key] = _plain(column.array)
            elif column.dtype.kind in "OMm":
                complete = pd.api.types.infer_dtype(column) == "string" and not column.hasnans
                value[key] = column.astype(object) if complete else _plain(as_text(column))
    return value


def _append(group: h5py.Group, key: str, values: np.ndarray) -> None:
    if key not in group:
        rest, text = values.shape[1:], values.dtype == object
        chunks = (CHUNK // 16, *(max(size, 1) for size in rest))
        dtype = h5py.string_dtype() if text else values.dtype
        group.create_dataset(key, (0, *rest), dtype, maxshape=(None,) * values.ndim, chunks=chunks)
        group[key].attrs.update({"encoding-type": "string-array" if text else "array", "encoding-version": "0.2.0"})
    dataset = group[key]
    start = len(dataset)
    dataset.resize(start + len(values), axis=0)
    dataset[start:] = values


def _append_columns(group: h5py.Group, frame: pd.DataFrame) -> None:
    for key, values in frame.items():
        if not isinstance(values.dtype, pd.CategoricalDtype):
            _append(group, str(key), values.to_numpy())
            continue
        if key not in group:
            _put(group, str(key), values.array[:0])
            del group[f"{key}/codes"]
        _append(group[key], "codes", values.array.codes)


def _stream_matrix(file: h5py.File, key: str, query: Cells, width: int) -> None:
    group = file.create_group(key)
    group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (len(query), width)})
    _append(group, "indptr", np.zeros(1, np.int64))
    for block in stored_blocks(query.sources, key):
        _append(group, "indptr", block.indptr[1:].astype(np.int64) + group["indptr"][-1])
        _append(group, "indices", block.indices.astype(np.int32))
        _append(group, "data", block.data)


def _write_slots(path: Path, slots: Iterable[tuple[str, Any]]) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for key, value in slots:
            _put(file, key, value)


def _write_query(query: Cells, path: Path) -> None:
    if len(query.sources) == 1 and (copy := query.sources[0].copy):
        copy(path)
        return
    slots, tables = annotations(query)
    _write_slots(path, [*slots, ("layers", {})])
    with h5py.File(path, "r+") as file:
        for key, var in tables.items():
            _stream_matrix(file, key, query, len(var))
        if RAW in tables:
            file["raw"].attrs.update({"encoding-type": "raw", "encoding-version": "0.1.0"})
            _put(file["raw"], "var", tables[RAW])
            _put(file["raw"], "varm", {})


def _set_columns(frame: h5py.Group, added: Iterable[str], removed: Iterable[str] = ()) -> None:
    """Make room in a stored data frame for the columns `added`."""
    gone = {*added, *removed}
    for key in gone & set(frame):
        del frame[key]
    order = [key for key in frame.attrs["column-order"] if key not in gone]
    frame.attrs["column-order"] = np.array([*order, *added], dtype=h5py.string_dtype())


def _added(block: Result, genes: pd.Index) -> ad.AnnData:
    """An AnnData with nothing but what the block adds."""
    data = ad.AnnData(obs=pd.DataFrame(index=block.cells.index), var=pd.DataFrame(index=genes))
    block.add_to(data)
    return data


def _start(file: h5py.File, added: ad.AnnData, key: str) -> None:
    """Write what does not depend on the cells, and make room for what does."""
    for slot in ("obsm", "varm", "uns"):
        if slot not in file:
            _put(file, slot, {})
    earlier: Any = ad.io.read_elem(file[f"uns/{key}/columns"]) if f"uns/{key}/columns" in file else []
    _set_columns(file["obs"], list(added.obs.columns), earlier)
    _set_columns(file["var"], list(added.var.columns))
    _append_columns(file["var"], added.var)
    for slot in ("varm", "uns"):
        for name, value in getattr(added, slot).items():
            _put(file[slot], name, value)
    for name, value in added.obsm.items():
        file["obsm"].pop(name, None)
        if isinstance(value, pd.DataFrame):
            _put(file["obsm"], name, pd.DataFrame(index=value.index[:0]))
            _set_columns(file["obsm"][name], list(value))


def write_h5ad(first: Result, others: Iterable[Result], path: Path, query: Cells | None) -> None:
    with quietly():
        if query is None:
            _write_slots(path, [("obs", first.cells.iloc[:0, :0].rename_axis(None)), ("var", first.genes[[]])])
        else:
            _write_query(query, path)
        with h5py.File(path, "r+") as file:
            _add_results(file, first, others, alone=query is None)


def _add_results(file: h5py.File, first: Result, others: Iterable[Result], *, alone: bool) -> None:
    obs, genes = file["obs"], read_names(file["var"][file["var"].attrs["_index"]])
    index = obs.attrs["_index"]
    if alone:
        del obs[index]
    for block in chain([first], others):
        added = block.to_anndata() if alone else _added(block, genes)
        if block is first:
            _start(file, added, first.key)
        if alone:
            _append(obs, index, added.obs_names.to_numpy(object))
        _append_columns(obs, added.obs)
        for name, value in added.obsm.items():
            if isinstance(value, pd.DataFrame):
                _append_columns(file["obsm"][name], value)
            else:
                _append(file["obsm"], name, value)
    for name, value in added.obsm.items():
        if isinstance(value, pd.DataFrame):
            frame = file["obsm"][name]
            del frame[frame.attrs["_index"]]
            frame.attrs["_index"] = "_index"
            frame["_index"] = obs[index]  # a hard link: the names are stored once

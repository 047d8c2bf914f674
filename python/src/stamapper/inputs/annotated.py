"""AnnData: in memory, backed, Dask-backed, as h5ad, as zarr, or as the table of a SpatialData store."""

import math
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import pyarrow as pa

from stamapper.errors import InputError, listed
from stamapper.inputs.limits import check_size
from stamapper.inputs.matrices import Deferred, InMemory, Matrix
from stamapper.inputs.source import RAW, Source, X, text_index
from stamapper.inputs.stored import anndata_matrix, opened, reading

COORDINATES = ("spatial", "X_spatial")
NAMES_AT_ONCE = 500_000


@contextmanager
def quietly() -> Iterator[None]:
    """Without anndata's remarks on old formats and repeated names, both of which are fine here."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=ad.OldFormatWarning)
        warnings.filterwarnings("ignore", message=".*names are not unique|Moving element from")
        yield


def _coordinates(values: Any) -> np.ndarray | None:
    values = np.asarray(values)
    usable = values.ndim == 2 and values.shape[1] >= 2 and values.dtype.kind in "iuf"
    return values[:, :3] if usable else None


def _note_uns(source: Source, get: Callable[[str], Any]) -> Source:
    if isinstance(log := get("log1p"), dict):
        source.log_base = float(log.get("base") or math.e)
    if "section" not in source.columns and isinstance(regions := get("spatialdata_attrs"), dict):
        source.section_key = str(regions.get("region_key"))
    return source


def _held(values: Any) -> Matrix:
    return Deferred(values) if hasattr(values, "dask") else InMemory(values)


def _frame(table: Any) -> pd.DataFrame:
    """obs or var, which `anndata.experimental.read_lazy` leaves on disk."""
    return table if isinstance(table, pd.DataFrame) else table.to_memory()


def of_object(data: ad.AnnData, name: str) -> Source:
    check_size(name, *data.shape)
    path = Path(str(data.filename)).absolute() if data.isbacked else None
    matrices: dict[str, Matrix] = {}
    if path is not None and not data.is_view:
        with opened(path) as root:
            matrices = {key: anndata_matrix(path, key, root[key]) for key in (X, RAW) if key in root}
    else:
        held = {X: data.X, RAW: None if data.raw is None else data.raw.X}
        matrices = {key: _held(values) for key, values in held.items() if values is not None}
    matrices |= {f"layers/{key}": _held(data.layers[key]) for key in data.layers.keys() - {None}}
    obs, var = _frame(data.obs), _frame(data.var)
    source = Source(name, text_index(obs.index), var, matrices, list(obs), obs.__getitem__, path=path)
    source.coordinates = next((_coordinates(data.obsm[key]) for key in COORDINATES if key in data.obsm), None)
    source.raw_var = None if data.raw is None else data.raw.var
    source.rest = partial(_rest_of_object, data)
    return _note_uns(source, data.uns.get)


def _rest_of_object(data: ad.AnnData) -> Iterator[tuple[str, Any]]:
    for key in ("obsm", "varm", "obsp", "varp", "uns"):
        yield key, dict(getattr(data, key))


def _rest_of_store(path: Path) -> Iterator[tuple[str, Any]]:
    with opened(path) as root, quietly():
        for key in ("obsm", "varm", "obsp", "varp", "uns"):
            if key in root:
                yield key, ad.io.read_elem(root[key])


def _element(path: Path, key: str) -> Any:
    with opened(path) as root, quietly():
        return ad.io.read_elem(root[key]) if key in root else None


def read_names(node: Any) -> pd.Index:
    """An array of names, in pieces, so that few of them are Python objects at a time."""
    if not hasattr(node, "dtype"):
        if "values" not in node:
            return text_index(ad.io.read_elem(node))
        node = node["values"]
    parts = (node[start : start + NAMES_AT_ONCE] for start in range(0, node.shape[0], NAMES_AT_ONCE))
    arrays = [pa.array(part.astype(object) if part.dtype.kind == "T" else part).cast(pa.string()) for part in parts]
    return text_index(pa.chunked_array(arrays, pa.string()).to_pandas(deduplicate_objects=False))


def table_of(path: Path) -> Path:
    """The AnnData in a zarr folder: the folder itself, or the one table of a SpatialData store."""
    if (path / "obs").is_dir():
        return path
    tables = sorted(obs.parent for folder in ("tables", "table") for obs in (path / folder).glob("*/obs"))
    if len(tables) == 1:
        return tables[0]
    if not tables:
        raise InputError(f"{path} is a zarr store with no AnnData or SpatialData table in it. Give one that has.")
    raise InputError(f"{path} has several tables. Give the path of one: {listed(tables)}.")


def load(path: Path) -> ad.AnnData:
    with reading(path), quietly():
        return ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)


def of_store(path: Path, name: str) -> Source:
    with opened(path) as root, quietly():
        if hasattr(root["obs"], "dtype"):  # before anndata 0.7, when files were small
            return of_object(load(path), name)
        keys = [X, RAW, *(f"layers/{key}" for key in (root["layers"] if "layers" in root else []))]  # noqa: SIM401
        matrices = {key: anndata_matrix(path, key, root[key]) for key in keys if key in root and _filled(root[key])}
        if not matrices:
            raise InputError(f"{path} holds no expression values in X, a layer or .raw. Give a file with counts.")
        check_size(str(path), *next(iter(matrices.values())).shape)
        obs = root["obs"]
        names, columns = read_names(obs[obs.attrs["_index"]]), [str(key) for key in obs.attrs["column-order"]]
        current = obs.attrs.get("encoding-version") != "0.1.0"
    whole = cache(partial(_element, path, "obs"))

    def column(key: str) -> pd.Series:
        return pd.Series(_element(path, f"obs/{key}")) if current else whole()[key]

    source = Source(name, names, _element(path, "var"), matrices, columns, column)
    found = (_element(path, f"obsm/{key}") for key in COORDINATES)
    source.coordinates = next((_coordinates(values) for values in found if values is not None), None)
    source.raw_var = _element(path, "raw/var") if RAW in matrices else None
    for key, matrix in matrices.items():
        if matrix.shape != (len(names), len(source.var_of(key))):
            raise InputError(f"{key} in {path} does not fit its lists of cells and genes. Export the file again.")
    source.rest = partial(_rest_of_store, path)
    source.copy = partial(shutil.copyfile, path) if current and path.is_file() else None
    return _note_uns(source, lambda key: _element(path, f"uns/{key}"))


def _filled(node: Any) -> bool:
    return node.attrs.get("encoding-type") != "null"

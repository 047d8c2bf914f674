"""An h5ad file written from blocks of cells that R hands over one at a time."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from anndata.io import write_elem

from stamapper.bridge.plain import from_plain
from stamapper.outputs.atomic import atomic
from stamapper.result import storable

CHUNK = 2**16  # values in one HDF5 chunk


def write_h5ad(
    path: str,
    obs: dict[str, Any],
    var: dict[str, Any],
    coordinates: np.ndarray | None,
    block: Callable[[int], tuple[np.ndarray, np.ndarray, np.ndarray]],
    n_blocks: int,
) -> None:
    """Write plain frames and a sparse float32 matrix, whole or not at all.

    ``block(number)``, from 0, gives the values, indices and pointers of the next cells. R's genes-by-cells CSC matrix
    is the cells-by-genes CSR one, so nothing is transposed.
    """
    frames = {"obs": from_plain(obs), "var": from_plain(var)}
    with atomic(Path(path)) as temporary, h5py.File(temporary, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for name, frame in frames.items():
            write_elem(file, name, frame.set_axis(storable(list(frame)), axis=1))
        write_elem(file, "obsm", {} if coordinates is None else {"spatial": np.ascontiguousarray(coordinates)})
        matrix = file.create_group("X")
        shape = [len(frame) for frame in frames.values()]
        matrix.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape})
        stored = [
            matrix.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(CHUNK,))
            for name, dtype in (("data", np.float32), ("indices", np.int32))
        ]
        pointers = [_append(stored, *block(number)) for number in range(n_blocks)]
        matrix["indptr"] = np.concatenate([np.zeros(1, np.int64), *pointers])


def _append(stored: list[h5py.Dataset], values: np.ndarray, indices: np.ndarray, pointers: np.ndarray) -> np.ndarray:
    """Add a block, and give where its cells end. Nothing of it is kept, so R can free it while it makes the next."""
    start = len(stored[0])
    for dataset, array in zip(stored, (values, indices), strict=True):
        dataset.resize((start + len(array),))
        with np.errstate(invalid="ignore"):  # R's NA is a signalling NaN
            dataset[start:] = array.astype(dataset.dtype, copy=False)
    return start + pointers[1:].astype(np.int64)

"""The cells as the slots of one AnnData, with their values as stored."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from stamapper.inputs.cells import Cells
from stamapper.inputs.matrices import blocks
from stamapper.inputs.sections import join_genes
from stamapper.inputs.source import RAW, Source


def annotations(cells: Cells) -> tuple[list[tuple[str, Any]], dict[str, pd.DataFrame]]:
    """The slots that hold no expression values, and the genes of each matrix that all the sources have."""
    sources = cells.sources
    slots = dict(sources[0].rest()) if len(sources) == 1 else {}
    slots["obs"] = (
        cells.obs if len(sources) == 1 and "section" in cells.obs else cells.obs.assign(section=cells.sections)
    )
    slots["var"] = join_genes([source.var for source in sources])[0]
    if cells.coordinates is not None:
        slots["obsm"] = {"spatial": cells.coordinates} | slots.get("obsm", {})
    keys = [key for key in sources[0].matrices if all(key in source.matrices for source in sources)]
    tables = {
        key: join_genes([source.var_of(RAW) for source in sources])[0] if key == RAW else slots["var"] for key in keys
    }
    return list(slots.items()), tables


def stored_blocks(sources: list[Source], key: str, *, whole: bool = False) -> Iterator[csr_matrix]:
    """The matrix `key` of all the sources, in blocks of one dtype: bounded ones, or each source `whole`."""
    genes = join_genes([source.var_of(key) for source in sources])[1]
    first_gene = np.zeros(1, np.int64)
    dtype = np.result_type(*(source.matrices[key].read(first_gene, first_gene).dtype for source in sources))
    for source, own in zip(sources, genes, strict=True):
        matrix, columns = source.matrices[key], own if len(sources) > 1 else None
        for _, block in [(0, matrix.read(slice(0, len(source)), columns))] if whole else blocks(matrix, columns):
            yield block.astype(dtype, copy=False)

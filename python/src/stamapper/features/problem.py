"""What a method is trained on: bounded samples of the reference and the query, on the same genes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix
from torch import Tensor


@dataclass(frozen=True)
class Surroundings:
    """The spatial neighbours of sampled cells, which are mostly outside the sample."""

    counts: csr_matrix  # (cells of the tissue, genes)
    index: np.ndarray  # (sampled cells, neighbours) rows of `counts`; a cell stands in for neighbours that it lacks


@dataclass(frozen=True)
class Sample:
    """Cells with at least one count."""

    counts: Tensor  # (cells, genes) float32, dense, never negative, not logged
    weights: Tensor  # (cells,) with mean 1; below 1 where a kind of cell was drawn more often than its share
    around: Surroundings | None = None  # given when the config asks for it and there are coordinates
    names: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.counts)


@dataclass(frozen=True)
class Problem:
    reference: Sample
    query: Sample
    labels: Tensor  # (reference cells,) in 0 .. n_types - 1; every type has a cell
    n_types: int
    origin: Tensor  # (reference cells,) which of several references a cell is from, 0 .. references - 1
    counted: bool = True  # False for intensities and 0/1 markers, whose total is no library size
    markers: Tensor | None = None  # (genes,) mask, where genes were selected: markers of a type or a query cluster
    common: Tensor | None = None  # (genes,) mask, likewise: variable or a marker on both sides
    blank: Tensor | None = None  # (types,) how many reference cells have no counts, and so are not in the sample

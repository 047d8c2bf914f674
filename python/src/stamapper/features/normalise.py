"""Counts to the values that the models see."""

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor


def dense(counts: csr_matrix, device: torch.device | str = "cpu") -> Tensor:
    return torch.from_numpy(np.asarray(counts.toarray(), dtype=np.float32)).to(device)


def median_total(counts: Tensor) -> float:
    return float(counts.sum(dim=1).median())


def log_normalise(counts: Tensor, total: float | Tensor) -> Tensor:
    """log1p of each cell scaled to `total` counts. A cell with no counts stays zero."""
    return (counts * (total / counts.sum(dim=1, keepdim=True).clamp_min(1e-12))).log1p_()


def logged(counts: Tensor, total: float | None) -> Tensor:
    """`total` is None for values that are not counts."""
    return counts.log1p() if total is None else log_normalise(counts, total)


def standardise(values: Tensor, limit: float = 10.0) -> Tensor:
    """Z-scores by gene, clipped at `limit`."""
    return ((values - values.mean(dim=0)) / values.std(dim=0, correction=0).clamp_min(1e-6)).clamp_(-limit, limit)


def group_means(values: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """(n_groups, columns) means of the rows in each group; zero for an empty group."""
    sums = values.new_zeros(n_groups, values.shape[1]).index_add_(0, groups, values)
    return sums / torch.bincount(groups, minlength=n_groups).clamp_min(1)[:, None]


def shares(values: Tensor) -> Tensor:
    """Rows scaled to sum to 1. A row of zeros stays zero."""
    return values / values.sum(dim=-1, keepdim=True).clamp_min(1e-12)


def softmax(logits: Tensor) -> Tensor:
    """Over the columns. On a CPU, torch is 15 times slower along a last dimension of a dozen types than across it."""
    return logits.T.softmax(dim=0).T

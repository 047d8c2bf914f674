"""Cells that look like two types at once: doublets, and segments that take in a neighbour."""

import torch
from torch import Tensor

from stamapper.features.problem import Problem
from stamapper.models.protocol import Frozen, Scores


class Mixed(Frozen):
    """How much better a cell's counts fit its likeliest type plus another than that type alone.

    The partner is the type that explains what the likeliest leaves over, which is often not the second likeliest
    (a look-alike of the first), so it belongs in a column of its own, `_mixed_with`.
    """

    profiles: Tensor

    def __init__(self, n_types: int, n_genes: int) -> None:
        super().__init__(n_types=n_types, n_genes=n_genes)
        self.register_buffer("profiles", torch.zeros(n_types, n_genes))

    def forward(self, counts: Tensor, scores: Scores) -> tuple[Tensor, Tensor]:
        """Each cell's score from 0 to 1 and its partner type; with one type, 0 and that type."""
        best = scores.probabilities.argmax(dim=1)
        gain, partner = counts.new_zeros(len(counts)), best.clone()
        for kind in best.unique().tolist():
            rows = (best == kind).nonzero()[:, 0]
            gains = counts[rows] @ (0.7 + 0.3 * self.profiles / self.profiles[kind]).log().T
            gains[:, kind] = -torch.inf
            gain[rows], partner[rows] = gains.max(dim=1)
        return torch.sigmoid(gain / counts.sum(dim=1).clamp_min(1e-12).sqrt() * 3 - 2), partner


def fit_mixed(problem: Problem, query: Scores) -> Mixed:
    counts = problem.query.counts
    sums = query.probabilities.T @ counts + counts.mean(dim=0) + 1e-3 * counts.mean()
    mixed = Mixed(*sums.shape).to(counts.device)
    mixed.profiles.copy_(sums / sums.sum(dim=1, keepdim=True))
    return mixed

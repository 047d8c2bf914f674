"""A count model of the query: each type's reference profile, seen through the query's platform."""

from collections.abc import Callable

import torch
from torch import Tensor

from stamapper.features.normalise import group_means
from stamapper.features.problem import Problem
from stamapper.models.protocol import Frozen

LEVELS = (1 / 3, 1.0, 3.0)  # a cell's background, relative to the usual amount
ROUNDS = 12


def shares(values: Tensor) -> Tensor:
    return values / values.sum(dim=-1, keepdim=True).clamp_min(1e-12)


class Mixture(Frozen):
    log_profiles: Tensor
    composition: Tensor

    def __init__(self, n_types: int, n_genes: int) -> None:
        super().__init__(n_types=n_types, n_genes=n_genes)
        self.register_buffer("log_profiles", torch.zeros(n_genes, len(LEVELS) * n_types))
        self.register_buffer("composition", torch.zeros(n_types))

    def forward(self, counts: Tensor) -> Tensor:
        """(cells, types) log-likelihoods, up to a constant for each cell."""
        fits = (counts**0.8 @ self.log_profiles).unflatten(1, (len(LEVELS), -1)).logsumexp(dim=1)
        return fits - fits.mean(dim=1, keepdim=True)


def fit_mixture(problem: Problem, smooth: Callable[[Tensor], Tensor]) -> tuple[Mixture, Tensor]:
    counts, weights = problem.query.counts**0.8, problem.query.weights[:, None]
    n_genes = counts.shape[1]
    sizes = torch.bincount(problem.labels)[:, None]
    means = group_means(problem.reference.counts**0.8, problem.labels, problem.n_types)
    profiles = shares(means * sizes + 30 * shares(shares(means).mean(dim=0) + 1e-6)) * means.sum(dim=1, keepdim=True)
    profiles /= profiles.sum(dim=1).mean()
    expected = shares(torch.bincount(problem.labels, problem.reference.weights).float())
    mixture = Mixture(problem.n_types, n_genes).to(counts.device)
    mixture.composition = 0.7 / problem.n_types + 0.3 * expected
    factor = (shares(counts.sum(dim=0) + 0.1) / (mixture.composition @ profiles)) ** 0.3
    factor, background = 0.7 * factor / (mixture.composition @ profiles @ factor), counts.new_tensor(0.3 / n_genes)
    levels = counts.new_tensor(LEVELS)[:, None, None]
    for _ in range(ROUNDS):
        mixture.log_profiles = shares(profiles * factor + levels * background + 1e-3 / n_genes).flatten(0, 1).log().T
        posterior = (
            smooth(counts @ mixture.log_profiles).unflatten(1, (len(LEVELS), -1)).logsumexp(dim=1)
            + mixture.composition.log()
        ).softmax(dim=1)
        seen = (posterior * weights).T @ counts + 0.01
        totals = seen.sum(dim=1, keepdim=True)
        trust = totals.rsqrt() / totals.sqrt().sum()
        mixture.composition = 0.7 * shares((posterior * weights).sum(dim=0) + 1) + 0.3 * expected
        for _ in range(8):
            rates = profiles * factor + background
            ratio, exposure = trust * seen / rates, trust * totals / rates.sum(dim=1, keepdim=True)
            found, due = factor * (ratio * profiles).sum(dim=0), (exposure * profiles).sum(dim=0)
            factor = (found + 0.005 / n_genes) / (due + 0.005 / n_genes * due.sum() / found.sum())
            background = (background * ratio.mean(dim=1).sum() / exposure.sum()).clamp_min(1e-3 / n_genes)
    return mixture, posterior

"""From counts to the encoder's features, with or without the platform effect."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from stamapper.features.normalise import group_means, logged
from stamapper.features.problem import Problem

LIMIT = 10.0


class Scaling(NamedTuple):
    """Of each gene's logged values."""

    centre: Tensor
    spread: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        return (values - self.centre).div_(self.spread).clamp_(-LIMIT, LIMIT)


class Moments(NamedTuple):
    """(groups, genes) means of logged values, and of their squares."""

    means: Tensor
    squares: Tensor

    @classmethod
    def of(cls, values: Tensor, groups: Tensor) -> Self:
        n = int(groups.max()) + 1
        return cls(group_means(values, groups, n), group_means(values.square(), groups, n))

    def scaling(self, weights: Tensor) -> Scaling:
        """For a mix of the groups. The same mix of types on both sides removes the platform, and not the biology.

        A gene's spread is averaged with the usual one, so that rare noisy genes do not dominate.
        """
        weights = weights / weights.sum()
        centre = weights @ self.means
        variance = (weights @ self.squares - centre.square()).clamp_min(0)
        return Scaling(centre, (variance.sqrt() + variance.mean().sqrt().clamp_min(1e-3)) / 2)


def pooled_scalings(problem: Problem, total: float | None) -> tuple[Scaling, Scaling]:
    """The published features: z-scores over both sides together."""
    values = torch.cat([logged(problem.reference.counts, total), logged(problem.query.counts, total)])
    scaling = Scaling(values.mean(dim=0), values.std(dim=0, correction=0).clamp_min(1e-6))
    return scaling, scaling


def matched_scalings(
    problem: Problem, total: float | None, clusters: Tensor, matches: Tensor
) -> tuple[Scaling, Scaling]:
    """The reference's scaling and the query's, each measured on the same mix of the types that `matches` names."""
    known = matches >= 0
    if not known.any():
        return pooled_scalings(problem, total)
    mix = (clusters.bincount() * problem.labels.bincount()[matches].clamp_max(50)).sqrt() * known
    reference = Moments.of(logged(problem.reference.counts, total), problem.labels)
    query = Moments.of(logged(problem.query.counts, total), clusters)
    return reference.scaling(mix.new_zeros(problem.n_types).index_add_(0, matches[known], mix[known])), query.scaling(
        mix
    )

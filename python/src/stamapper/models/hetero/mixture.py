"""A count model of the query: each type's reference profile, seen through the query's platform.

A cell of type k draws its counts in proportion to ``profile[k, g] * factor[g] + level * background``. The gene
factors, the background and the composition are estimated together, by expectation-maximisation.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from stamapper.features.normalise import group_means, shares, softmax
from stamapper.models.hetero.graph import Graph

POWER = 0.8  # counts come in bursts, so the tenth molecule of a gene says less than the first
LEVELS = (1 / 3, 1.0, 3.0)  # a cell's background, relative to the usual amount
ROUNDS = 12
PRIOR_COUNTS = 30.0  # of the average profile, added to each type's
REFERENCE_PRIOR = 0.3  # the reference's share in the estimated composition
USUAL_OVERLAP = 0.55  # of the compositions of two samples of one tissue


class Mixture(NamedTuple):
    log_rates: Tensor  # (genes, levels * types)
    composition: Tensor  # (types,) of the query


def damped(counts: Tensor) -> Tensor:
    """`counts ** POWER`; a power of zero is the slow case, and most counts are zero."""
    return counts.clamp_min(1e-6).log_().mul_(POWER - 1).exp_().mul_(counts)


def log_likelihoods(values: Tensor, log_rates: Tensor) -> Tensor:
    """(cells, types), up to a constant for each cell, from damped counts and (genes, levels * types) rates."""
    fits = (values @ log_rates).unflatten(1, (len(LEVELS), -1)).logsumexp(dim=1)
    return fits - fits.mean(dim=1, keepdim=True)


def type_profiles(counts: Tensor, labels: Tensor) -> Tensor:
    """(types, genes) mean counts. A type with few counts on the panel keeps a small total, and so more background."""
    sizes = torch.bincount(labels)[:, None]
    means = group_means(damped(counts), labels, len(sizes))
    profiles = shares(means * sizes + PRIOR_COUNTS * shares(shares(means).mean(dim=0) + 1e-6))
    return profiles * means.sum(dim=1, keepdim=True) / means.sum(dim=1).mean()


def shrunk(found: Tensor, expected: Tensor) -> Tensor:
    """A composition drawn toward the reference's, unless it is plainly another: a sorted sample, or a small region."""
    alike = (torch.minimum(found, expected).sum() / USUAL_OVERLAP).clamp_max(1)
    return found.lerp(expected, REFERENCE_PRIOR * alike**3)


def fit_mixture(query: Graph, weights: Tensor, profiles: Tensor, expected: Tensor) -> Mixture:
    """Given the reference's profiles and composition."""
    values, (n_types, n_genes) = damped(query.cells.counts), profiles.shape
    levels = values.new_tensor(LEVELS)[:, None, None]
    observed = shares(weights @ values + 0.1)
    # A background shaped like the query's mean would let any type explain a query that is mostly one type.
    shape = shares(observed**0.2)
    composition = (1 - REFERENCE_PRIOR) / n_types + REFERENCE_PRIOR * expected
    factor = (observed / (composition @ profiles)) ** 0.3
    factor, background = 0.7 * factor / (composition @ profiles @ factor), values.new_tensor(0.3)

    def log_rates() -> Tensor:
        return shares(profiles * factor + levels * background * shape + 1e-3 / n_genes).flatten(0, 1).log().T

    for _ in range(ROUNDS):
        fits = log_likelihoods(values, log_rates())
        fits = (fits + query.cells.nodes.gather(query.by_landmark(fits))) / 2
        posterior = softmax(fits + composition.log()) * weights[:, None]
        composition = shrunk(shares(posterior.sum(dim=0) + 1), expected)
        seen = posterior.T @ values + 0.01
        totals = seen.sum(dim=1, keepdim=True)
        trust = totals.rsqrt() / totals.sqrt().sum()  # so that the commonest type does not set every factor
        for _ in range(8):
            rates = profiles * factor + background * shape
            ratio, exposure = trust * seen / rates, trust * totals / rates.sum(dim=1, keepdim=True)
            found, due = factor * (ratio * profiles).sum(dim=0), (exposure * profiles).sum(dim=0)
            factor = (found + 0.005 / n_genes) / (due + 0.005 / n_genes * due.sum() / found.sum())
            background = (background * (ratio @ shape).sum() / exposure.sum()).clamp_min(1e-3)
    return Mixture(log_rates(), composition)

"""Whether the reference describes the query at all."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.analysis.unknown_clusters import Clustering, Profiles, cluster, reference_views
from stamapper.features.problem import Problem

CELLS = 3000  # of the query are enough to judge by


class Fit(NamedTuple):
    fits: bool
    score: float  # from 0 to 1; the reference fits from 0.5
    verdict: str


class Agreement(NamedTuple):
    resemblance: float  # the clusters' mean correlation with their closest type, beyond what all types share
    closest: float  # the highest of those correlations
    chance: float  # about what the closest of that many types would reach in another tissue, on that many genes
    structure: float  # how far the genes that vary together between types also do between clusters
    foreign: float  # how far genes rise in some cluster above their level in every type
    narrow: float  # one over the number of types: a reference of two or three cannot cover a tissue

    def score(self) -> float:
        odds = sum(weight * value for weight, value in zip(WEIGHTS, self, strict=True)) + BIAS
        return 1 / (1 + math.exp(-odds))


# A logistic regression on matching and mismatched pairs of the benchmark's data: `benchmarks/unknown_weights.py`.
WEIGHTS, BIAS = (11.5, 8.1, -12.4, 14.2, -9.1, 19.9), -6.1


def _logs(shares: Tensor) -> Tensor:
    logs = (shares * shares.shape[1]).log1p()
    return logs - logs.mean(dim=1, keepdim=True)


def _covariation(first: Tensor, second: Tensor) -> Tensor:
    """The inner product of two gene-by-gene covariances, without their diagonals and without forming them."""
    return (first @ second.T).square().sum() - first.square().sum(dim=0) @ second.square().sum(dim=0)


def agreement(query: Clustering, reference: Profiles) -> Agreement:
    """No platform effect is fitted here: with one free factor a gene, any profile can be made to match."""
    n_types, n_genes = reference.shares.shape
    clusters, types = _logs(query.blend @ query.profiles.shares), _logs(reference.shares)
    # What all types share is taken out, but only in part where they are few, and their mean is mostly signal.
    common = normalize(types.mean(dim=0), dim=0) * (1 - 1 / n_types)
    own = [normalize(side - torch.outer(side @ common, common), dim=1) for side in (clusters, types)]
    correlations, excess = (own[0] @ own[1].T).amax(dim=1), clusters.amax(dim=0) - types.amax(dim=0)
    clusters, types = clusters - clusters.mean(dim=0), types - types.mean(dim=0)
    scale = (_covariation(clusters, clusters) * _covariation(types, types)).clamp_min(1e-6).sqrt()
    return Agreement(
        resemblance=float(correlations.mean()),
        closest=float(correlations.max()),
        # Below about 16 genes chance explains any match, and the reference gets the benefit of the doubt.
        chance=min(math.sqrt(0.04 + 2 * math.log(n_types + 1) / n_genes), 0.55),
        structure=float(_covariation(clusters, types) / scale),
        foreign=float(excess.clamp_min(0).square().mean().sqrt()),
        narrow=1 / max(n_types, 2),
    )


def judge_fit(problem: Problem) -> Fit:
    """Compare the counts themselves, since a classifier finds its types in any query."""
    counts = problem.query.counts
    clusters = cluster(counts[torch.randperm(len(counts), device=counts.device)[:CELLS]])
    score = max(agreement(clusters, view).score() for view in reference_views(problem))
    if score >= 0.5:
        return Fit(True, score, "The reference fits the query.")
    return Fit(
        False,
        score,
        "The reference does not fit the query, so every cell is unknown: the query's cells resemble none of its types. "
        "Check that it is of the same tissue, and that the gene names belong to their columns.",
    )

"""Whether the reference describes the query at all."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.analysis.unknown_clusters import Profiles, cluster, proportions, reference_views
from stamapper.features.problem import Problem
from stamapper.models.protocol import Scores

CELLS = 3000


class Fit(NamedTuple):
    fits: bool
    score: float  # from 0 to 1; the reference fits from 0.5
    verdict: str


class Agreement(NamedTuple):
    resemblance: float  # the cells' mean correlation with their closest type, beyond what all types share
    chance: float  # about what the closest of that many types would reach on shuffled genes
    structure: float  # how far the genes that vary together between types also do between clusters
    variety: float  # how much the clusters differ: a query of one type has no structure to agree on

    def score(self) -> float:
        odds = sum(weight * value for weight, value in zip(WEIGHTS, self, strict=True)) + BIAS
        return 1 / (1 + math.exp(-odds))


# A logistic regression on matching and mismatched pairs of the benchmark's data: `benchmarks/unknown.py weights`.
WEIGHTS, BIAS = (14.9, -8.3, 14.6, -15.7), -0.5


def _logs(shares: Tensor) -> Tensor:
    logs = (shares * shares.shape[1]).log1p()
    return logs - logs.mean(dim=1, keepdim=True)


def _covariation(first: Tensor, second: Tensor) -> Tensor:
    """The inner product of two gene-by-gene covariances, without their diagonals and without forming them."""
    return (first @ second.T).square().sum() - first.square().sum(dim=0) @ second.square().sum(dim=0)


def agreement(query: Profiles, reference: Profiles) -> Agreement:
    """No platform effect is fitted here: with one free factor a gene, any profile can be made to match."""
    n_types, n_genes = reference.shares.shape
    clusters, types = _logs(query.shares), _logs(reference.shares)
    directions = normalize(clusters - 0.99 * clusters.mean(dim=0), dim=1)
    clusters = _logs(proportions((directions @ directions.T).clamp_min(0).square() * query.cells) @ query.shares)
    common = normalize(types.mean(dim=0), dim=0) * (n_types > 1)
    own = [normalize(side - torch.outer(side @ common, common), dim=1) for side in (clusters, types)]
    clusters, types = clusters - clusters.mean(dim=0), types - types.mean(dim=0)
    scale = (_covariation(clusters, clusters) * _covariation(types, types)).clamp_min(1e-6).sqrt()
    return Agreement(
        resemblance=float(proportions(query.cells) @ (own[0] @ own[1].T).amax(dim=1)),
        chance=math.sqrt(2 * math.log(n_types + 1) / n_genes),
        structure=float(_covariation(clusters, types) / scale),
        variety=float(clusters.square().mean().sqrt()),
    )


def query_profiles(problem: Problem) -> Profiles:
    counts = problem.query.counts
    return cluster(counts[torch.randperm(len(counts), device=counts.device)[:CELLS]]).profiles


def judge_fit(problem: Problem, query: Scores | None = None) -> Fit:
    """Compare the counts themselves, since a classifier finds its types in any query."""
    clusters = query_profiles(problem)
    score = max(agreement(clusters, view).score() for view in reference_views(problem))
    if score >= 0.5:
        return Fit(True, score, "The reference fits the query.")
    return Fit(
        False,
        score,
        "The reference does not fit the query, so every cell is unknown: the query's cells resemble none of its types. "
        "Check that it is of the same tissue, and that the gene names belong to their columns.",
    )

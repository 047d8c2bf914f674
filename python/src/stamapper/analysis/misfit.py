"""Whether the reference describes the query at all."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.analysis.unknown_clusters import Clustering, Profiles, cluster, reference_views
from stamapper.features.normalise import shares
from stamapper.features.problem import Problem

CELLS = 3000  # of the query are enough to judge by
FEWEST_CELLS, FEWEST_GENES = 30, 25  # with fewer, chance can pass for a fit, and a fit for chance
SHUFFLES = 64
FITS, FITS_WELL = 0.5, 0.95  # bounds on the score
MANY_TYPES = 50  # with more, a cluster blends several and resembles none so well, so less is asked of it
ADVICE = "Check that the reference is of the same tissue, and that the gene names belong to their columns."


class Fit(NamedTuple):
    fits: bool  # if not, every cell is unknown
    score: float  # from 0 to 1
    verdict: str


class Agreement(NamedTuple):
    """The first three are about 0 by chance and 1 at best. The others say how much can be asked of them."""

    resemblance: float  # the clusters' mean correlation with their closest type, beyond what all types share
    closest: float  # the highest of those correlations
    structure: float  # how far the genes that vary together between types also do between clusters
    luck: float  # the standard deviation of `resemblance` with the genes shuffled
    noise: float  # one over the root of the number of cells
    diversity: float  # the spread of the clusters, up to that of a whole tissue: one population has no structure
    narrow: float  # one over the number of types: a reference of two or three cannot cover a tissue

    def score(self) -> float:
        odds = sum(weight * value for weight, value in zip(WEIGHTS, self, strict=True)) + BIAS
        return (1 + math.tanh(odds / 2)) / 2


# A logistic regression on matching and mismatched pairs of the benchmark's data: `benchmarks/unknown_weights.py`.
WEIGHTS, BIAS = (9.9, 7.3, 13.1, 13.6, 31.8, -22.6, 9.1), -5.1


def _logs(profiles: Tensor) -> Tensor:
    logs = (profiles * profiles.shape[1]).log1p()
    return logs - logs.mean(dim=1, keepdim=True)


def covariation(first: Tensor, second: Tensor) -> Tensor:
    """The inner product of two gene-by-gene covariances, without their diagonals and without forming them."""
    return (first @ second.T).square().sum() - first.square().sum(dim=0) @ second.square().sum(dim=0)


def _beyond_chance(values: Tensor) -> float:
    """The first value, on a scale from the mean of the others to 1."""
    chance = values[1:].mean()
    return float((values[0] - chance) / (1 - chance).clamp_min(1e-3))


def agreement(query: Clustering, reference: Profiles) -> Agreement:
    """No platform effect is fitted here: with one free factor a gene, any profile can be made to match."""
    (n_types, n_genes), cells = reference.shares.shape, query.profiles.cells
    clusters, types, weights = _logs(query.blend @ query.profiles.shares), _logs(reference.shares), shares(cells.sqrt())
    # What all types share is taken out, but only in part where they are few, and their mean is mostly signal.
    common = normalize(types.mean(dim=0), dim=0) * (1 - 1 / n_types)
    own, theirs = (normalize(side - torch.outer(side @ common, common), dim=1) for side in (clusters, types))
    shuffles = (own[:, torch.randperm(n_genes, device=own.device)] for _ in range(SHUFFLES))
    correlations = torch.stack([(side @ theirs.T).amax(dim=1) for side in (own, *shuffles)])
    clusters, types = clusters - weights @ clusters, types - types.mean(dim=0)
    scale = (covariation(clusters, clusters) * covariation(types, types)).clamp_min(1e-6).sqrt()
    return Agreement(
        resemblance=_beyond_chance(correlations @ weights),
        closest=_beyond_chance(correlations.amax(dim=1)),
        structure=float(covariation(clusters, types) / scale),
        luck=float((correlations[1:] @ weights).std()),
        noise=float(cells.sum().rsqrt()),
        diversity=min(float((weights @ clusters.square().mean(dim=1)).sqrt()), 0.2),
        narrow=1 / max(n_types, 2),
    )


def can_judge(n_cells: int, n_genes: int) -> bool:
    return n_cells >= FEWEST_CELLS and n_genes >= FEWEST_GENES


def judge_fit(problem: Problem) -> Fit:
    """Compare the counts themselves, since a classifier finds its types in any query."""
    counts = problem.query.counts
    clusters = cluster(counts[torch.randperm(len(counts), device=counts.device)[:CELLS]])
    score = max(agreement(clusters, view).score() for view in reference_views(problem))
    if not can_judge(*counts.shape):
        return Fit(True, score, f"The fit cannot be judged: there are too few cells or shared genes. {ADVICE}")
    if score >= FITS_WELL:
        return Fit(True, score, "The reference fits the query.")
    if score >= FITS * min(MANY_TYPES / problem.n_types, 1) ** 2:
        return Fit(True, score, f"The reference fits the query only weakly: many labels may be wrong. {ADVICE}")
    return Fit(
        False,
        score,
        "The reference does not fit the query, so every cell is unknown: the query's cells resemble none of its types. "
        f"{ADVICE} The closest types are still in the column that ends in _best.",
    )

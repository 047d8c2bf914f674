"""Cells of a type that the reference lacks."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from stamapper.analysis.unknown_clusters import Clusters, cluster, reference_views
from stamapper.analysis.unknown_evidence import weigh
from stamapper.errors import InputError, listed
from stamapper.features.graphs import principal_components
from stamapper.features.normalise import group_means
from stamapper.features.problem import Problem
from stamapper.models.protocol import Frozen, Scores, Trained

COMPONENTS, NEIGHBOURS = 50, 5  # of the paper's distances


class UnknownRule(Frozen):
    """Flags cells of suspect clusters or, with no clusters, the paper's way: unsure cells of suspect types."""

    suspect: Tensor  # (clusters or types,) bool
    unsure: Tensor  # the paper's bound on the probability

    def __init__(self, n_groups: int, clusters: dict[str, Any] | None = None) -> None:
        super().__init__(n_groups=n_groups, clusters=clusters)
        self.clusters = None if clusters is None else Clusters(**clusters)
        self.register_buffer("suspect", torch.zeros(n_groups, dtype=torch.bool))
        self.register_buffer("unsure", torch.zeros(()))

    def forward(self, counts: Tensor, scores: Scores) -> Tensor:
        if not self.suspect.any():
            return self.suspect.new_zeros(len(counts))
        if self.clusters is not None:
            return self.clusters(counts) @ self.suspect.to(counts.dtype) > 0.5
        confidence, best = scores.probabilities.max(dim=1)
        return self.suspect[best] & (confidence < self.unsure)


def fit_unknown(
    problem: Problem,
    trained: Trained,
    query: Scores,
    rule: str,
    threshold: float,
    types: list[str],
    low_confidence: Sequence[str] = (),
) -> tuple[UnknownRule, dict[str, pd.DataFrame]]:
    """The rule "auto" or "paper", and the table behind it. `threshold` and `low_confidence` are the paper's."""
    if rule == "paper":
        return by_distance(problem, trained.reference, query, threshold, types, low_confidence)
    return by_clusters(problem, types)


def by_clusters(problem: Problem, types: list[str]) -> tuple[UnknownRule, dict[str, pd.DataFrame]]:
    """A cluster is unknown when no reference explains its counts.

    The classifier has no say: it adapts to the query, and so grows confident about a type that it never saw.
    """
    query, weights = cluster(problem.query.counts), problem.query.weights
    (evidence, cosines), *others = (weigh(query, view) for view in reference_views(problem))
    novelty = torch.stack([evidence.novelty(), *(other.novelty() for other, _ in others)]).amin(dim=0)
    similarity, nearest = cosines.max(dim=1)
    rule = UnknownRule(len(novelty), query.clusters.blueprint).to(novelty.device)
    rule.clusters, rule.suspect = query.clusters, novelty > 0
    table = {
        "share": (weights.new_zeros(len(novelty)).index_add_(0, query.groups, weights) / weights.sum()).tolist(),
        "nearest": [types[number] for number in nearest.tolist()],
        "similarity": similarity.tolist(),
        "novelty": novelty.tolist(),
        "unknown": rule.suspect.tolist(),
    }
    return rule, {"clusters": pd.DataFrame(table).sort_values("novelty", ascending=False, ignore_index=True)}


def by_distance(
    problem: Problem, reference: Scores, query: Scores, threshold: float, types: list[str], named: Sequence[str]
) -> tuple[UnknownRule, dict[str, pd.DataFrame]]:
    """The paper's rule: a cell below the median probability, of a type far from the reference or `named`.

    A type's distance is the mean, over the query cells that it is given to, of the distance to the five nearest
    reference cells, on 50 principal components of the embedding. Types that are named replace those of the threshold.
    """
    if strange := [name for name in named if name not in types]:
        raise InputError(f"The reference has no type {listed(strange)}. Name low-confidence types of: {listed(types)}.")
    confidence, best = query.probabilities.max(dim=1)
    points = principal_components(torch.cat([query.embedding, reference.embedding]), COMPONENTS)
    cells, among = points[: len(best)], points[len(best) :]
    k = min(NEIGHBOURS, len(among))
    gaps = torch.cat(
        [torch.cdist(block, among).topk(k, largest=False).values.mean(dim=1) for block in cells.split(512)]
    )
    weights = problem.query.weights
    sums = group_means(torch.stack([gaps * weights, weights], dim=1), best, len(types))
    distances = sums[:, 0] / sums[:, 1]  # NaN for a type that no cell is given

    rule = UnknownRule(len(types)).to(best.device)
    rule.suspect = rule.suspect.new_tensor([name in named for name in types]) if named else distances > threshold
    ordered, order = confidence.sort()
    rule.unsure = ordered[torch.searchsorted(weights[order].cumsum(dim=0), weights.sum() / 2)].clone()
    table = {"type": types, "distance": distances.tolist(), "low_confidence": rule.suspect.tolist()}
    return rule, {"distances": pd.DataFrame(table)}

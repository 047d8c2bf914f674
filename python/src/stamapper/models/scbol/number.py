"""How many types the query has, and which cells start in each."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.features.graphs import kmeans
from stamapper.features.normalise import group_means
from stamapper.models.scbol.evidence import Evidence
from stamapper.models.scbol.matching import UNMATCHED, consensus, find_anchors, mutual_matches, reverse

FEWEST_CELLS = 5  # of a known type that no cluster stands for
MOST_NOVEL = 15  # the published search tries up to this many more clusters than the reference has types


@dataclass(frozen=True)
class Partition:
    clusters: Tensor  # (query cells,) in 0 .. types of the query - 1
    matches: Tensor  # (types of the query,) each one's reference type, or UNMATCHED
    curve: pd.DataFrame  # n_types, score


def _curve(scores: dict[int, float]) -> pd.DataFrame:
    return pd.DataFrame(sorted(scores.items()), columns=["n_types", "score"])


def centres_of(embedding: Tensor, groups: Tensor) -> Tensor:
    return normalize(group_means(embedding, groups, int(groups.max()) + 1), dim=1)


def by_anchors(reference: Tensor, query: Tensor, labels: Tensor, n_types: int | None) -> Partition:
    """The published rule: the k-means clustering of the embedded query with the highest share of anchors."""
    types = centres_of(reference, labels)
    tried = [n_types] if n_types else range(min(2, len(query)), min(len(types) + MOST_NOVEL, len(query)) + 1)
    scores, found = {}, {}
    for k in tried:
        clusters = kmeans(query, k)
        centres = centres_of(query, clusters)
        matches = mutual_matches(centres @ types.T)
        anchors = find_anchors(reference, labels, types, query, clusters, centres, matches)
        scores[len(centres)] = consensus(anchors, labels, clusters, matches)
        found[len(centres)] = clusters, matches
    return Partition(*found[max(scores, key=scores.__getitem__)], _curve(scores))


def by_cells(partition: Partition, votes: Tensor, add_types: bool) -> Partition:
    """Regroup the known cells by their (cells, types) `votes`, since a fine cluster can hold several types.

    Novel groups stay. With `add_types`, a type too rare for a cluster of its own is added if it wins enough cells, and
    one that wins too few is dropped; without, the types stay as they are.
    """
    n_types, matches = votes.shape[1], partition.matches
    before = torch.where(matches == UNMATCHED, n_types + torch.arange(len(matches), device=votes.device), matches)
    before, known = before[partition.clusters], matches[partition.clusters] != UNMATCHED
    won = votes[known].argmax(dim=1).bincount(minlength=n_types)
    allowed = won >= won.max().clamp_max(FEWEST_CELLS) if add_types else reverse(matches, n_types) != UNMATCHED
    names = torch.where(known, votes.masked_fill(~allowed, -torch.inf).argmax(dim=1), before)
    if not add_types:
        names = torch.where(torch.isin(before, names), names, before)
    present, clusters = names.unique(return_inverse=True)
    return Partition(clusters, torch.where(present < n_types, present, UNMATCHED), partition.curve)


def _tree(distinctness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average linkage: the height of each merge, lowest first, and each cluster's branch after 0, 1, ... merges."""
    n = len(distinctness)
    gaps, sizes = distinctness + np.diag(np.full(n, np.inf)), np.ones(n)
    heights, branches = [], [np.arange(n)]
    for _ in range(n - 1):
        kept, gone = np.unravel_index(gaps.argmin(), gaps.shape)
        heights.append(gaps[kept, gone])
        gaps[kept] = gaps[:, kept] = np.average(gaps[[kept, gone]], axis=0, weights=sizes[[kept, gone]])
        gaps[gone] = gaps[:, gone] = np.inf
        sizes[kept] += sizes[gone]
        branches.append(np.where(branches[-1] == gone, kept, branches[-1]))
    return np.array(heights), np.array(branches)


def by_evidence(clusters: Tensor, evidence: Evidence, n_types: int | None) -> Partition:
    """Join fine clusters to reference types, and novel ones to each other, the least distinct first.

    Every stage on the way is a candidate. Its score is the mean probability, under the evidence, of the joins that
    it has made and of the separations that it still keeps.
    """
    nearest, novelty = evidence.nearest.cpu().numpy(), evidence.novelty.cpu().numpy()
    heights, branches = _tree(evidence.distinctness.cpu().numpy())
    odds, n, first_novel = np.concatenate([novelty, heights]), len(nearest), nearest.max() + 1
    turn = odds.argsort(kind="stable").argsort()
    scores: dict[int, float] = {}
    found = {}
    for stage in range(len(odds) + 1):
        joined = turn < stage
        names = np.where(joined[:n], nearest, first_novel + branches[joined[n:].sum()])
        k, score = len(set(names)), float((1 + np.tanh(np.where(joined, -odds, odds) / 2)).mean() / 2)
        if score > scores.get(k, 0):
            scores[k], found[k] = score, names
    wanted = n_types or max(scores, key=scores.__getitem__)
    names = found[min(found, key=lambda k: abs(k - wanted))]
    sizes, distinctness = clusters.bincount().cpu().numpy(), evidence.distinctness.cpu().numpy()
    while len(present := np.unique(names)) > wanted:
        # Fewer types are asked for than were matched: the smallest gives way to its closest clusters.
        leaving = names == min(present, key=lambda name: sizes[names == name].sum())
        names = np.where(leaving, names[np.where(leaving, np.inf, distinctness).argmin(axis=1)], names)
    matches = np.where(present < first_novel, present, UNMATCHED)
    merged = torch.as_tensor(present.searchsorted(names), device=clusters.device)
    return Partition(merged[clusters], torch.as_tensor(matches, device=clusters.device), _curve(scores))

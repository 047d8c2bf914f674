"""Whether a cluster of the query is a reference type, or something else.

A piece of a known type, on any platform, keeps that type's markers, has few markers that no part of the type shows,
has look-alikes in the reference, and usually touches other known cells. A novel type fails on most of these.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.features.graphs import kmeans, leiden, neighbours, principal_components
from stamapper.features.normalise import group_means, log_normalise, median_total
from stamapper.features.problem import Problem
from stamapper.models.scbol.profiles import (
    directions,
    marker_share,
    others,
    platform_effect,
    platform_shift,
    profile,
    profiles,
    relative,
)

NEIGHBOURS, RESOLUTION = 12, 2.0
PARTS, PART_CELLS = 6, 30
LOOKALIKES = 10
SAME_PLATFORM = 0.5  # a `platform_shift` below this is a difference of donor or section
SAME_TYPE = 0.45  # two novel clusters whose directions have a higher cosine are one type
# A logistic regression on types withheld from the benchmark's references: `benchmarks/discovery.py weights`.
WEIGHTS, BIAS = (-18.9, 9.5, -1.9, -0.9, 1.2), -0.4


@dataclass(frozen=True)
class Evidence:
    """Of each query cluster."""

    share: Tensor  # of the query
    nearest: Tensor  # its most similar reference type
    similarity: Tensor  # the cosine between the two, once the platform effect is removed
    kept: Tensor  # the share of that type's markers that the cluster expresses
    explained: Tensor  # the share of the cluster's markers that some part of that type expresses
    claimed: Tensor  # the share of the reference that is closest to it, over its own share, at most 1
    contact: Tensor  # the share of its cells' links to neighbours that lead to other clusters of known types
    terms: Tensor  # (clusters, terms) what WEIGHTS multiply
    direction: Tensor  # (clusters, genes) unit vectors from the centre of the reference's types
    same_platform: bool

    @property
    def novelty(self) -> Tensor:
        """The log-odds that a cluster is not its nearest type."""
        odds = self.terms @ self.terms.new_tensor(WEIGHTS) + BIAS
        # Without a platform effect to blur it, the reference's own claim on a cluster settles the matter.
        return torch.where(self.claimed > 0.5, odds.clamp_max(-1), odds) if self.same_platform else odds

    @property
    def distinctness(self) -> Tensor:
        """(clusters, clusters) the log-odds that two clusters are different types."""
        return 8 * (SAME_TYPE - self.direction @ self.direction.T)


def expression_space(counts: Tensor, counted: bool) -> Tensor:
    """Principal components for clustering. Genes are scaled only partly, so that rare noisy ones do not dominate."""
    values = log_normalise(counts, median_total(counts)) if counted else counts.log1p()
    spread = values.std(dim=0, correction=0)
    return normalize(principal_components(values / (spread + spread.square().mean().sqrt() + 1e-6)), dim=1)


def fine_clusters(problem: Problem, least: int, seed: int) -> tuple[Tensor, Tensor]:
    """Query clusters finer than the types, at least `least` if the cells allow; and each cell's nearest neighbours.

    Identical cells, which small panels are full of, count once: their copies would cut the graph into islands.
    """
    distinct, copy_of = problem.query.counts.unique(dim=0, return_inverse=True)
    rows = torch.arange(len(copy_of), device=copy_of.device)
    first = rows.new_zeros(len(distinct)).scatter_reduce_(0, copy_of, rows, "amin", include_self=False)
    points = expression_space(distinct, problem.counted)
    index = neighbours(points, NEIGHBOURS)
    clusters = leiden(index, RESOLUTION, seed)
    if clusters.max() + 1 < least:
        clusters = kmeans(points, 2 * least)
    return clusters[copy_of], first[index][copy_of]


def links(clusters: Tensor, index: Tensor) -> Tensor:
    """(clusters, clusters) shares of each cluster's neighbour links, in either direction, that go to each cluster."""
    n = int(clusters.max()) + 1
    counts = (clusters[:, None] * n + clusters[index]).flatten().bincount(minlength=n * n).view(n, n)
    return normalize((counts + counts.T).float(), p=1, dim=1)


class Witness:
    """The reference's profiles: of its types, and of their parts, since a label often covers several populations."""

    def __init__(self, problem: Problem) -> None:
        self.problem, labels = problem, problem.labels
        points = expression_space(problem.reference.counts, problem.counted)
        parts, owners = torch.zeros_like(labels), []
        for label in range(problem.n_types):
            members = labels == label
            found = kmeans(points[members], min(max(int(members.sum()) // PART_CELLS, 1), PARTS))
            parts[members] = found + len(owners)
            owners += [label] * (int(found.max()) + 1)
        cells = relative(problem.reference.counts, problem.counted)
        self.types, self.parts = profiles(cells, labels, problem.counted), profiles(cells, parts, problem.counted)
        self.owners = labels.new_tensor(owners)

    def look_back(self, towards: Tensor) -> tuple[Tensor, Tensor]:
        """From the reference's cells to the clusters, given as directions in profile space.

        Returns the profile of the few cells most like each cluster, and the share of the reference that chooses it.
        """
        problem, weights = self.problem, self.problem.reference.weights
        cells = relative(problem.reference.counts, problem.counted)
        each = profile(cells, problem.counted)
        closeness = towards @ directions(each, group_means(each, problem.labels, problem.n_types)).T
        alike = cells[closeness.topk(min(LOOKALIKES, len(cells))).indices].mean(dim=1)
        chosen = closeness.argmax(dim=0).bincount(weights, minlength=len(towards))
        return profile(alike, problem.counted), chosen / weights.sum()

    def weigh(self, clusters: Tensor, index: Tensor) -> Evidence:
        """The evidence on the query's `clusters`, given each query cell's nearest neighbours in expression."""
        sample, counted = self.problem.query, self.problem.counted
        sizes, linked = clusters.bincount(), links(clusters, index)
        shares = clusters.bincount(sample.weights) / sample.weights.sum()
        query = profiles(relative(sample.counts, counted), clusters, counted)
        offset, slope = platform_effect(query, self.types)
        types, parts = offset + slope * self.types, offset + slope * self.parts
        towards = directions(query, types)
        similarity, nearest = (towards @ directions(types, types).T).max(dim=1)

        base, (alike, chosen) = others(types)[nearest], self.look_back(towards)
        highest = torch.stack([parts[self.owners == label].amax(dim=0) for label in nearest])
        kept, explained = marker_share(types[nearest], query, base), marker_share(query, highest, base)
        agreement = (kept + explained + marker_share(offset + slope * alike, query, base)) / 3
        contact = (linked - linked.diag().diag()) @ torch.sigmoid(20 * (agreement - 0.63))
        claimed = (chosen / shares).clamp_max(1)
        terms = [
            linked @ agreement,
            (shares @ agreement).expand_as(agreement),
            (contact + 0.02).log(),
            (claimed + 0.05).log(),
            (sizes / (sizes + 100)).log(),
        ]
        same_platform = platform_shift(query, self.parts) < SAME_PLATFORM
        return Evidence(
            shares,
            nearest,
            similarity,
            kept,
            explained,
            claimed,
            contact,
            torch.stack(terms, 1),
            towards,
            same_platform,
        )

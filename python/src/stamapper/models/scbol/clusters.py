"""The query in clusters finer than its types, how they touch, and whether it mingles with the reference."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.features.graphs import kmeans, leiden, neighbours, principal_components
from stamapper.features.normalise import logged, median_total
from stamapper.features.problem import Problem

NEIGHBOURS, RESOLUTION = 12, 2.0
DRAWN = 1500  # cells of each side, to see whether they mingle
MINGLED = 0.125  # the share of neighbours from the other side that counts as mingling; a perfect mix has a half


class Clustering(NamedTuple):
    clusters: Tensor  # (cells,) 0, 1, ..., none of them empty
    similar: Tensor  # (cells, neighbours) each cell's nearest cells in expression

    def links(self) -> Tensor:
        """(clusters, clusters) shares of each cluster's neighbour links, in either direction, that go to each."""
        n = int(self.clusters.max()) + 1
        counts = (
            (self.clusters[:, None] * n + self.clusters[self.similar]).flatten().bincount(minlength=n * n).view(n, n)
        )
        return normalize((counts + counts.T).float(), p=1, dim=1)


def expression_space(values: Tensor) -> Tensor:
    """Principal components as unit rows. Genes are scaled only partly, so that rare noisy ones do not dominate."""
    spread = values.std(dim=0, correction=0)
    return normalize(principal_components(values / (spread + spread.square().mean().sqrt() + 1e-6)), dim=1)


def fine_clusters(problem: Problem, least: int, seed: int) -> Clustering:
    """At least `least` clusters, if the query has that many distinct cells.

    Identical cells, which small panels are full of, count once: their copies would cut the graph into islands.
    """
    distinct, copy_of = problem.query.counts.unique(dim=0, return_inverse=True)
    rows = torch.arange(len(copy_of), device=copy_of.device)
    first = rows.new_zeros(len(distinct)).scatter_reduce_(0, copy_of, rows, "amin", include_self=False)
    points = expression_space(logged(distinct, median_total(distinct) if problem.counted else None))
    index = neighbours(points, NEIGHBOURS)
    clusters = leiden(index, RESOLUTION, seed)
    if clusters.max() + 1 < least:
        clusters = kmeans(points, 2 * least)
    return Clustering(clusters[copy_of], first[index][copy_of])


def on_one_platform(problem: Problem, total: float | None) -> bool:
    """Whether the reference's cells have query cells for neighbours when nothing is corrected."""
    n = min(len(problem.reference), len(problem.query), DRAWN)
    drawn = [sample.counts[torch.multinomial(sample.weights, n)] for sample in (problem.reference, problem.query)]
    points = expression_space(logged(torch.cat(drawn), total))
    # The noise breaks ties between identical cells, which would otherwise all go to one side.
    return bool((neighbours(points + 1e-3 * torch.randn_like(points), NEIGHBOURS)[:n] >= n).float().mean() > MINGLED)

"""The cell-gene graph: node features, edges to genes, and edges to similar cells."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from stamapper.features.graphs import kmeans, nearest, principal_axes
from stamapper.features.normalise import group_means, logged, median_total, shares
from stamapper.features.problem import Problem
from stamapper.models.hetero.config import StamapperConfig
from stamapper.models.hetero.network import Landmarks, Nodes
from stamapper.models.protocol import Tensors

COMPONENTS = 30
LIMIT = 10.0
SMALLEST_LANDMARK = 8  # cells, on average


class View(NamedTuple):
    """Cells in each form that the model reads."""

    counts: Tensor  # (cells, genes) in molecules
    scaled: Tensor  # (cells, genes) z-scores
    components: Tensor  # (cells, COMPONENTS)
    nodes: Nodes


class Space(Tensors):
    """Turns one data set's counts into nodes. Its landmarks are kept as directions among principal components."""

    mean: Tensor
    scale: Tensor
    inputs: Tensor  # (genes,) 1 for an input feature
    genes: Tensor  # (genes,) 1 for a gene node
    axes: Tensor
    centre: Tensor
    points: Tensor

    def __init__(self, unit: float, total: float | None, k: int, weighted: bool, **rest: Any) -> None:
        super().__init__(unit=unit, total=total, k=k, weighted=weighted, **rest)
        self.unit, self.total, self.k, self.weighted = unit, total, k, weighted

    def standardised(self, logs: Tensor) -> Tensor:
        return logs.sub_(self.mean).mul_(self.scale).clamp_(-LIMIT, LIMIT)

    def link(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's closest landmarks and their shares. A cell that is a landmark is not its own neighbour."""
        similarity, index = nearest(points, self.points, self.k + 1)
        others = (similarity < 1 - 1e-6).float()
        return index, shares(others * (others.cumsum(dim=1) <= self.k))

    def view(self, counts: Tensor, scaled: Tensor) -> View:
        components = torch.addmm(-self.centre, scaled, self.axes)
        expressed = scaled.clamp_min(0.1).mul_(counts.sign()) if self.weighted else counts.sign()
        nodes = Nodes(columns(scaled, self.inputs), columns(expressed, self.genes), *self.link(components))
        return View(counts, scaled, components, nodes)

    def forward(self, counts: Tensor) -> View:
        counts = counts / self.unit
        return self.view(counts, self.standardised(logged(counts, self.total)))


def columns(values: Tensor, mask: Tensor) -> Tensor:
    return values if mask.all() else values[:, mask > 0]


@dataclass(frozen=True)
class Graph:
    """One data set."""

    space: Space
    cells: View
    landmarks: Nodes
    groups: Tensor  # (cells,) the landmark that each cell is part of

    def by_landmark(self, values: Tensor) -> Tensor:
        return group_means(values, self.groups, len(self.landmarks.share))


def molecule(counts: Tensor, counted: bool) -> float:
    """The value of one count in data that may be rescaled: a typical cell's smallest. For intensities, the mean."""
    if not counted:
        return float(counts.sum() / counts.count_nonzero())
    return float(counts.masked_fill(counts == 0, torch.inf).amin(dim=1).median())


def filtered(nodes: Nodes, labels: Tensor, landmark_labels: Tensor) -> Nodes:
    """Without the edges between different reference types."""
    return nodes._replace(share=shares(nodes.share * (landmark_labels[nodes.similar] == labels[:, None])))


def build_graph(
    counts: Tensor, weights: Tensor, problem: Problem, config: StamapperConfig, labels: Tensor | None = None
) -> Graph:
    """The graph of one data set, with its genes z-scored under the cells' `weights`; `labels` filter its edges."""
    unit = molecule(counts, problem.counted)
    counts = counts / unit
    space = Space(unit, median_total(counts) if problem.counted else None, config.neighbours, config.weighted_edges)
    logs, weights = logged(counts, space.total), shares(weights)
    mean = weights @ logs
    spread = (weights @ (logs - mean).square_()).sqrt()
    # The floor keeps a gene that is seen in a few cells from outshouting the markers.
    spread = (spread + config.spread_floor * spread.mean()) / (1 + config.spread_floor)
    inputs = genes = torch.ones_like(mean)
    if config.markers_as_input and problem.markers is not None and problem.common is not None:
        inputs, genes = problem.markers, problem.common
    space.keep(mean=mean, scale=1 / spread.clamp_min(1e-6), inputs=inputs, genes=genes)
    scaled = space.standardised(logs)
    axes = principal_axes(scaled[:: max(len(scaled) // 4000, 1)], COMPONENTS)
    space.keep(axes=axes, centre=scaled.mean(dim=0) @ axes)

    points = normalize(scaled @ axes - space.centre, dim=1)
    groups = torch.arange(len(counts), device=counts.device)
    if config.landmarks is not None:
        groups = kmeans(points, max(min(config.landmarks, len(counts) // SMALLEST_LANDMARK), 1), rounds=4)
    n = int(groups.max()) + 1
    space.keep(points=normalize(group_means(points, groups, n), dim=1))
    cells = space.view(counts, scaled)
    features, expressed = (group_means(part, groups, n) for part in cells.nodes[:2])
    landmarks = Nodes(features, expressed, *space.link(space.points))
    if labels is not None:
        majority = group_means(one_hot(labels).float(), groups, n).argmax(dim=1)
        cells = cells._replace(nodes=filtered(cells.nodes, labels, majority))
        landmarks = filtered(landmarks, majority, majority)
    return Graph(space, cells, landmarks, groups)


def join(query: Graph, reference: Graph) -> tuple[Landmarks, Nodes]:
    """The landmarks of both, the query's first, and the reference's cells with their edges renumbered to match."""
    offset, k = len(query.space.points), max(graph.landmarks.share.shape[1] for graph in (query, reference))

    def renumbered(nodes: Nodes, by: int) -> Nodes:
        room = (0, k - nodes.share.shape[1])
        return nodes._replace(similar=pad(nodes.similar + by, room), share=pad(nodes.share, room))

    both = zip(renumbered(query.landmarks, 0), renumbered(reference.landmarks, offset), strict=True)
    sizes = torch.cat([torch.bincount(graph.groups) for graph in (query, reference)])
    return Landmarks.of(Nodes(*map(torch.cat, both)), sizes), renumbered(reference.cells.nodes, offset)

"""The cell-gene graph of one data set: node features, edges to genes, and edges to similar cells."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.features.graphs import kmeans, nearest, principal_axes
from stamapper.features.normalise import group_means, log_normalise, median_total
from stamapper.models.hetero.config import StamapperConfig
from stamapper.models.hetero.network import Nodes
from stamapper.models.protocol import Frozen

COMPONENTS = 30
LIMIT = 10.0


class Space(Frozen):
    """Turns one data set's counts into nodes. Its landmarks are kept as directions among principal components."""

    mean: Tensor
    scale: Tensor
    inputs: Tensor
    genes: Tensor
    centre: Tensor
    axes: Tensor
    points: Tensor

    def __init__(self, shapes: dict[str, list[int]], total: float | None, k: int, weighted: bool) -> None:
        super().__init__(shapes=shapes, total=total, k=k, weighted=weighted)
        self.total, self.k, self.weighted = total, k, weighted
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.long if name in ("inputs", "genes") else None))

    def scaled(self, counts: Tensor) -> Tensor:
        logged = counts.log1p() if self.total is None else log_normalise(counts, self.total)
        return logged.sub_(self.mean).mul_(self.scale).clamp_(-LIMIT, LIMIT)

    def place(self, scaled: Tensor) -> Tensor:
        return normalize(scaled @ self.axes - self.centre, dim=1)

    def link(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's closest landmarks and their shares. A cell that is itself a landmark is not its own neighbour."""
        similarity, index = nearest(points, self.points, self.k + 1)
        share = (similarity < 1 - 1e-6).float()
        share *= share.cumsum(dim=1) <= self.k
        return index, share / share.sum(dim=1, keepdim=True).clamp_min(1)

    def nodes(self, counts: Tensor) -> Nodes:
        scaled = self.scaled(counts)
        expressed = scaled.clamp_min(0).mul_(counts.sign()) if self.weighted else counts.sign()
        return Nodes(columns(scaled, self.inputs), columns(expressed, self.genes), *self.link(self.place(scaled)))


def columns(values: Tensor, which: Tensor) -> Tensor:
    return values if len(which) == values.shape[1] else values[:, which]


@dataclass(frozen=True)
class Graph:
    cells: Nodes
    landmarks: Nodes
    sizes: Tensor  # (landmarks,) cells that each stands for
    groups: Tensor  # (cells,) the landmark that a cell is part of


def filtered(nodes: Nodes, labels: Tensor, landmark_labels: Tensor) -> Nodes:
    """Without the edges between different reference types."""
    share = nodes.share * (landmark_labels[nodes.similar] == labels[:, None])
    return nodes._replace(share=share / share.sum(dim=1, keepdim=True).clamp_min(1e-6))


def build_graph(
    counts: Tensor,
    weights: Tensor,
    masks: tuple[Tensor, Tensor],
    counted: bool,
    config: StamapperConfig,
    labels: Tensor | None = None,
) -> tuple[Space, Graph]:
    """The graph of one data set, with genes z-scored under the cells' `weights`.

    `masks` picks the genes that are input features and those that are nodes.
    """
    total = median_total(counts) if counted else None
    logged = counts.log1p() if total is None else log_normalise(counts, total)
    weights = weights / weights.sum()
    mean = weights @ logged
    spread = (weights @ logged.sub_(mean).square_()).sqrt()
    # A floor under the spread keeps a gene seen in a few cells from outshouting the markers.
    floor = 0.5 * spread.mean() if config.composition else 0
    state = {"mean": mean, "scale": (1 + 0.5 * config.composition) / (spread + floor).clamp_min(1e-6)}
    state |= {"inputs": masks[0].nonzero()[:, 0], "genes": masks[1].nonzero()[:, 0]}
    space = Space({}, total, config.neighbours, config.weighted_edges)

    def keep(**tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            space.register_buffer(name, tensor)
            space.blueprint["shapes"][name] = list(tensor.shape)

    keep(**state)
    scaled = space.scaled(counts)
    axes = principal_axes(scaled, COMPONENTS)
    keep(axes=axes, centre=scaled.mean(dim=0) @ axes)
    points = space.place(scaled)
    groups = torch.arange(len(counts), device=counts.device)
    if config.landmarks is not None:
        groups = kmeans(points, max(1, min(config.landmarks, len(counts) // 8)), rounds=4)
    sizes = torch.bincount(groups)
    keep(points=normalize(group_means(points, groups, len(sizes)), dim=1))
    cells = space.nodes(counts)
    means = (group_means(part, groups, len(sizes)) for part in cells[:2])
    landmarks = Nodes(*means, *space.link(space.points))
    if labels is not None:
        votes = torch.bincount(groups * (labels.max() + 1) + labels, minlength=len(sizes) * int(labels.max() + 1))
        majority = votes.view(len(sizes), -1).argmax(dim=1)
        cells, landmarks = filtered(cells, labels, majority), filtered(landmarks, majority, majority)
    return space, Graph(cells, landmarks, sizes.float(), groups)


def joined(query: Graph, reference: Graph) -> Graph:
    """One graph with the query's cells and landmarks first. The two data sets meet only through the genes."""

    def both(first: Nodes, second: Nodes) -> Nodes:
        width = max(first.similar.shape[1], second.similar.shape[1])
        second = second._replace(similar=second.similar + len(query.sizes))
        padded = [
            (*n[:2], *(torch.nn.functional.pad(p, (0, width - p.shape[1])) for p in n[2:])) for n in (first, second)
        ]
        return Nodes(*(torch.cat(parts) for parts in zip(*padded, strict=True)))

    return Graph(
        both(query.cells, reference.cells),
        both(query.landmarks, reference.landmarks),
        torch.cat([query.sizes, reference.sizes]),
        torch.cat([query.groups, reference.groups + len(query.sizes)]),
    )

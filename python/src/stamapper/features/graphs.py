"""Principal components, nearest neighbours and clusters of a bounded sample."""

import random

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.features.normalise import group_means


def principal_axes(values: Tensor, n: int) -> Tensor:
    """(columns, n) leading axes of the centred rows; fewer if the matrix is smaller than that."""
    centred = values - values.mean(dim=0)
    return torch.svd_lowrank(centred, q=min(n + 10, *centred.shape), niter=3)[2][:, :n].contiguous()


def principal_components(values: Tensor, n: int = 30) -> Tensor:
    return (values - values.mean(dim=0)) @ principal_axes(values, n)


def nearest(points: Tensor, among: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Cosine similarities and indices, each (points, k), of the closest rows of `among`, closest first."""
    targets, k = normalize(among, dim=1).T.contiguous(), min(k, len(among))
    found = [(block @ targets).topk(k, dim=1) for block in normalize(points, dim=1).split(512)]
    return torch.cat([top.values for top in found]), torch.cat([top.indices for top in found])


def neighbours(points: Tensor, k: int) -> Tensor:
    """(points, k) indices of each row's closest other rows by cosine; a lone row gets itself."""
    index = nearest(points, points, k + 1)[1]
    if len(points) == 1:
        return index
    # Among identical rows a row need not come first, or appear at all.
    is_self = index == torch.arange(len(points), device=points.device)[:, None]
    return index.gather(1, is_self.to(torch.int8).argsort(dim=1, stable=True))[:, :-1]


def leiden(index: Tensor, resolution: float, seed: int, weights: Tensor | None = None) -> Tensor:
    """Communities 0, 1, ... of the graph that joins row i to each of `index[i]`."""
    import igraph  # it loads matplotlib, which prediction has no use for

    rows = torch.arange(len(index)).repeat_interleave(index.shape[1])
    graph = igraph.Graph(len(index), list(zip(rows.tolist(), index.flatten().tolist(), strict=True)))
    strength = None if weights is None else weights.flatten().tolist()
    igraph.set_random_number_generator(random.Random(seed))
    try:
        found = graph.community_leiden("modularity", weights=strength, resolution=resolution, n_iterations=2)
    finally:
        igraph.set_random_number_generator(random)
    return torch.tensor(found.membership, device=index.device)


def kmeans(points: Tensor, k: int, rounds: int = 15) -> Tensor:
    """Lloyd's clusters 0, 1, ... from a k-means++ start; fewer than `k` if some end up empty."""
    norms = points.square().sum(dim=1)
    chosen = [torch.randint(len(points), (1,), device=points.device)]
    gap = torch.full_like(norms, torch.inf)
    for _ in range(min(k, len(points)) - 1):
        last = points[chosen[-1][0]]
        gap = gap.minimum(norms - 2 * points @ last + last @ last).clamp_min(1e-12)
        chosen.append(torch.multinomial(gap, 1))
    centres = points[torch.cat(chosen)]
    for _ in range(rounds):
        closest = torch.addmm(centres.square().sum(dim=1), points, centres.T, alpha=-2).argmin(dim=1)
        kept, groups = closest.unique(return_inverse=True)
        centres = group_means(points, groups, len(kept))
    return groups

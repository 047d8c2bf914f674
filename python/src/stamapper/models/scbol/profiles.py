"""Mean expression of groups of cells, compared across platforms."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.features.normalise import group_means
from stamapper.models.scbol.matching import mutual_matches


def profiles(counts: Tensor, groups: Tensor, counted: bool) -> Tensor:
    """(groups, genes) log expression about each group's mean, damped below the average gene, where it is mostly noise.

    Deeper cells count for somewhat more.
    """
    cells = counts / counts.sum(dim=1, keepdim=True).sqrt() if counted else counts
    means = group_means(cells, groups, int(groups.max()) + 1)
    means = means / (means.mean(dim=1, keepdim=True) if counted else means.mean())
    logs = (means + means.mean(dim=0) / 2).log1p_()
    return logs - logs.mean(dim=1, keepdim=True)


def others(types: Tensor) -> Tensor:
    """For each profile, the mean of the other ones; a lone profile is compared with its own average gene."""
    if len(types) == 1:
        return types.mean().expand_as(types)
    return (types.sum(dim=0) - types) / (len(types) - 1)


def directions(values: Tensor, types: Tensor) -> Tensor:
    """Unit vectors from the centre of the types' profiles."""
    return normalize(values - others(types).mean(dim=0), dim=1)


def trust(similarity: Tensor) -> Tensor:
    """(clusters, types) weights that sum to 1: positive for the mutual matches, and more so for the closer ones."""
    matched = mutual_matches(similarity)[:, None] == torch.arange(similarity.shape[1], device=similarity.device)
    weights = matched * similarity.clamp_min(0.01).square()
    return weights / weights.sum()


def translated(types: Tensor, clusters: Tensor) -> Tensor:
    """The types' profiles on the clusters' platform: an offset and a slope a gene, fitted to mutual matches alone.

    The search starts from no effect. Starting from each side's own mean would assume the same mix of types.
    """
    moved = types
    for _ in range(5):
        pairs = trust(directions(clusters, moved) @ directions(moved, moved).T)
        weights, of = pairs.sum(dim=1), types[pairs.argmax(dim=1)]
        covariance = weights @ ((clusters - weights @ clusters) * (of - weights @ of))
        variance = weights @ (of - weights @ of).square()
        # A few pairs say little about one gene's slope, so it is shrunk toward that of all genes.
        common, prior = (covariance.sum() + 1e-6) / (variance.sum() + 1e-6), 10 * variance.mean() + 1e-9
        slope = ((covariance + prior * common) / (variance + prior)).clamp_min(0.01)
        moved = weights @ clusters + slope * (types - weights @ of)
    return moved


def marker_share(of: Tensor, shown_by: Tensor, base: Tensor) -> Tensor:
    """How much of each profile's excess over `base` another profile reaches, strong markers counting most.

    A profile with next to no markers has nothing to miss, so its share tends to 1.
    """
    excess = (of - base).clamp_min(0)
    missed = (excess - (shown_by - base).clamp_min(0)).clamp_min(0)
    mass = excess.square().sum(dim=1)
    return 1 - (missed * excess).sum(dim=1) / mass.clamp_min(0.1 * mass.median() + 1e-9)

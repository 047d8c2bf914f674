"""Mean expression of groups of cells, compared across platforms."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.features.normalise import group_means
from stamapper.models.scbol.matching import UNMATCHED, mutual_matches


def relative(counts: Tensor, counted: bool) -> Tensor:
    """Cells ready to be averaged: deeper ones count for somewhat more, and intensities lose their unit."""
    return counts / (counts.sum(dim=1, keepdim=True).sqrt() if counted else counts.mean())


def profile(means: Tensor, counted: bool) -> Tensor:
    """Log expression relative to the average gene, nearly linear for the genes below it, which are mostly noise."""
    return (means / (2 * means.mean(dim=1, keepdim=True) if counted else 2)).log1p_()


def profiles(cells: Tensor, groups: Tensor, counted: bool) -> Tensor:
    """(groups, genes) profiles of `relative` cells."""
    return profile(group_means(cells, groups, int(groups.max()) + 1), counted)


def others(types: Tensor) -> Tensor:
    """For each profile, the mean of the other ones; a lone profile is compared with its own average gene."""
    if len(types) == 1:
        return types.mean().expand_as(types)
    return (types.sum(dim=0) - types) / (len(types) - 1)


def directions(values: Tensor, types: Tensor) -> Tensor:
    """Unit vectors from the centre of the types' profiles."""
    return normalize(values - others(types).mean(dim=0), dim=1)


def platform_effect(clusters: Tensor, types: Tensor) -> tuple[Tensor, Tensor]:
    """Each gene's offset and slope from reference profiles to query profiles, fitted to mutual matches alone.

    The search starts from no effect. Starting from each side's own mean would assume the same mix of types.
    """
    offset, slope = torch.zeros_like(types[0]), torch.ones_like(types[0])
    for _ in range(5):
        moved = offset + slope * types
        similarity = directions(clusters, moved) @ directions(moved, moved).T
        matches = mutual_matches(similarity)
        matched = matches != UNMATCHED
        weights = normalize(similarity[matched, matches[matched]].clamp_min(0.01).square(), p=1, dim=0)
        to, of = clusters[matched], types[matches[matched]]
        covariance = weights @ ((to - weights @ to) * (of - weights @ of))
        variance = weights @ (of - weights @ of).square()
        # A few pairs say little about one gene's slope, so it is shrunk toward that of all genes.
        common, prior = (covariance.sum() + 1e-6) / (variance.sum() + 1e-6), 10 * variance.mean() + 1e-9
        slope = ((covariance + prior * common) / (variance + prior)).clamp_min(0.01)
        offset = weights @ to - slope * (weights @ of)
    return offset, slope


def platform_shift(clusters: Tensor, parts: Tensor) -> float:
    """How far the platform effect moves the profiles of the reference's parts, over how far they lie apart."""
    offset, slope = platform_effect(clusters, parts)
    return float((offset + slope * parts - parts).norm() / (parts - parts.mean(dim=0)).norm().clamp_min(1e-6))


def marker_share(of: Tensor, shown_by: Tensor, base: Tensor) -> Tensor:
    """How much of each profile's excess over `base` another profile reaches, strong markers counting most.

    A profile with next to no markers has nothing to miss, so its share tends to 1.
    """
    excess = (of - base).clamp_min(0)
    missed = (excess - (shown_by - base).clamp_min(0)).clamp_min(0)
    mass = excess.square().sum(dim=1)
    return 1 - (missed * excess).sum(dim=1) / mass.clamp_min(0.1 * mass.median() + 1e-9)

"""Linear discriminants, which need no training steps and so do as well on a hundred types as on ten."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from stamapper.features.graphs import principal_axes
from stamapper.features.normalise import shares

RIDGE = 0.4
NUISANCE_AXES = 40


def discriminant(points: Tensor, members: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """Weights (columns, types) and offsets, with no prior, from (cells, types) soft and weighted memberships."""
    sizes = members.sum(dim=0)
    means = members.T @ points / (sizes[:, None] + 1e-3 * members.sum() / len(points))
    within = ((points.T * members.sum(dim=1)) @ points - (means.T * sizes) @ means) / sizes.sum()
    weights = torch.linalg.solve(within + ridge * torch.eye(len(within), device=points.device), means.T)
    return weights, -0.5 * (means.T * weights).sum(dim=0)


def reference_discriminant(scaled: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """On z-scores, within the span of the types' means and of the main ways in which cells of one type vary."""
    members = one_hot(labels) * torch.bincount(labels).float().rsqrt()
    means = shares(members.T) @ scaled
    some = slice(None, None, max(len(labels) // 4000, 1))
    nuisance = principal_axes(scaled[some] - means[labels[some]], NUISANCE_AXES)
    basis = torch.linalg.qr(torch.cat([means.T, nuisance], dim=1))[0]
    weights, offsets = discriminant(scaled @ basis, members, RIDGE)
    return basis @ weights, offsets

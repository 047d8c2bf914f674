"""Three linear readings of a query cell, which together guide the network and check it.

The count model knows the platform, a discriminant of the reference knows how cells of one type vary, and a
discriminant of the query knows where its own clusters part.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from stamapper.features.graphs import principal_axes
from stamapper.features.normalise import shares
from stamapper.models.hetero.graph import Graph, View
from stamapper.models.hetero.mixture import damped, log_likelihoods
from stamapper.models.protocol import Tensors

RIDGE = 0.4
NUISANCE_AXES = 40
REFINEMENTS = 3
COUNT_WEIGHT = 0.4


class Readings(NamedTuple):
    """(cells, types) log-likelihoods."""

    counted: Tensor
    discriminated: Tensor


def floored(logits: Tensor) -> Tensor:
    """Log-probabilities with a floor, so that no reading can veto a type alone."""
    return logits.softmax(dim=1).add_(1e-3 / logits.shape[1]).log_()


def discriminant(points: Tensor, members: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """The weights and offsets of a linear discriminant, from (cells, types) soft and weighted memberships."""
    sizes = members.sum(dim=0)
    means = members.T @ points / (sizes[:, None] + 1e-3 * members.sum() / len(points))
    within = ((points.T * members.sum(dim=1)) @ points - (means.T * sizes) @ means) / sizes.sum()
    weights = torch.linalg.solve(within + ridge * torch.eye(len(within), device=points.device), means.T)
    return weights, -0.5 * (means.T * weights).sum(dim=0)


class Guide(Tensors):
    log_rates: Tensor
    log_prior: Tensor
    reference_weights: Tensor
    reference_offsets: Tensor
    landmark_counted: Tensor
    landmark_discriminated: Tensor
    query_weights: Tensor
    query_offsets: Tensor

    def read(self, cells: View) -> Readings:
        return Readings(
            log_likelihoods(damped(cells.counts), self.log_rates),
            torch.addmm(self.reference_offsets, cells.scaled, self.reference_weights),
        )

    def transferred(self, cells: View, own: Readings) -> Tensor:
        """Log-probabilities from the reference: both readings, each averaged with that of similar cells."""
        similar = cells.nodes.gather(self.landmark_counted), cells.nodes.gather(self.landmark_discriminated)
        counted, discriminated = (floored((a + b) / 2 + self.log_prior) for a, b in zip(own, similar, strict=True))
        return floored(discriminated.lerp(counted, COUNT_WEIGHT))

    def refined(self, cells: View, transferred: Tensor) -> Tensor:
        clustered = floored(torch.addmm(self.query_offsets, cells.components, self.query_weights))
        return ((transferred + clustered) / 2).log_softmax(dim=1)

    def forward(self, cells: View) -> Tensor:
        """(cells, types) log-probabilities."""
        return self.refined(cells, self.transferred(cells, self.read(cells)))


def fit_guide(query: Graph, reference: Tensor, labels: Tensor, log_rates: Tensor, composition: Tensor) -> Guide:
    """`reference` holds the z-scores of the reference cells."""
    members = one_hot(labels) * torch.bincount(labels).float().rsqrt()
    means = shares(members.T) @ reference
    spread = (reference - means[labels])[:: max(len(labels) // 4000, 1)]
    basis = torch.linalg.qr(torch.cat([means.T, principal_axes(spread, NUISANCE_AXES)], dim=1))[0]
    weights, offsets = discriminant(reference @ basis, members, RIDGE)
    guide = Guide()
    guide.keep(
        log_rates=log_rates, log_prior=composition.log(), reference_weights=basis @ weights, reference_offsets=offsets
    )
    own = guide.read(query.cells)
    guide.keep(
        landmark_counted=query.by_landmark(own.counted), landmark_discriminated=query.by_landmark(own.discriminated)
    )
    current = transferred = guide.transferred(query.cells, own)
    for _ in range(REFINEMENTS):
        members = current.softmax(dim=1)
        weights, offsets = discriminant(query.cells.components, members, 0.05)
        guide.keep(query_weights=weights, query_offsets=offsets + members.sum(dim=0).add(1e-3).log())
        current = guide.refined(query.cells, transferred)
    return guide

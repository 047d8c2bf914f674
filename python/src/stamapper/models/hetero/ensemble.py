"""From the network's logits to probabilities that hold on the query's platform.

Three readings of a cell are pooled: the network's, that of a count model that knows the platform, and that of a
discriminant of the reference. The boundaries then move to where the query's own cells part, and each call is
weighed against those made around it in expression space.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stamapper.features.normalise import shares, softmax
from stamapper.features.problem import Problem
from stamapper.models.hetero.calibration import temperature
from stamapper.models.hetero.config import StamapperConfig
from stamapper.models.hetero.discriminant import discriminant, reference_discriminant
from stamapper.models.hetero.graph import Graph, View
from stamapper.models.hetero.mixture import Mixture, damped, log_likelihoods
from stamapper.models.protocol import Tensors

SHARPEN = 2.0  # undoes the network's label smoothing and dropout, so that it is as decided as the other readings
REFINEMENTS = 4
# A short training, 30 components and 128 landmarks tell about this many types apart. With more, their say shrinks.
RESOLVED_TYPES = 25
KERNEL = 10.0  # a landmark's weight is exp(KERNEL * cosine) times its size


def floored(logits: Tensor) -> Tensor:
    """Log-probabilities with a floor, so that no reading can veto a type alone."""
    return softmax(logits).add_(1e-3 / logits.shape[1]).log_()


class Ensemble(Tensors):
    log_rates: Tensor  # of the count model; only for counts
    log_prior: Tensor  # (types,) the query's composition
    reference_weights: Tensor
    reference_offsets: Tensor
    query_weights: Tensor
    query_offsets: Tensor
    landmark_points: Tensor  # (components, landmarks)
    landmark_log_sizes: Tensor
    landmark_calls: Tensor  # (landmarks, types) mean probabilities
    temperature: Tensor
    blank: Tensor  # (types,) the logits of a cell that is negative for every marker

    def __init__(self, votes: list[float], refinement: float, smoothing: float, **rest: Any) -> None:
        super().__init__(votes=votes, refinement=refinement, smoothing=smoothing, **rest)
        self.votes, self.refinement, self.smoothing = votes, refinement, smoothing

    def read(self, cells: View, logits: Tensor) -> list[Tensor]:
        """Each reading's (cells, types) log-probabilities, in the order of `votes`."""
        readings = [SHARPEN * logits, torch.addmm(self.reference_offsets, cells.scaled, self.reference_weights)]
        if len(self.votes) > 2:
            readings.append(log_likelihoods(damped(cells.counts), self.log_rates) + self.log_prior)
        return [floored(reading) for reading in readings]

    def pooled(self, readings: list[Tensor]) -> Tensor:
        return floored(torch.stack(readings, dim=-1) @ readings[0].new_tensor(self.votes))

    def refined(self, cells: View, pooled: Tensor) -> Tensor:
        return pooled.lerp(
            floored(torch.addmm(self.query_offsets, cells.components, self.query_weights)), self.refinement
        )

    def smoothed(self, cells: View, refined: Tensor) -> Tensor:
        near = torch.addmm(
            self.landmark_log_sizes, normalize(cells.components, dim=1), self.landmark_points, alpha=KERNEL
        )
        return refined.lerp((near.softmax(dim=1) @ self.landmark_calls).add_(1e-3).log_(), self.smoothing)

    def forward(self, cells: View, logits: Tensor) -> Tensor:
        """(cells, types) calibrated logits, from the network's."""
        logits = self.smoothed(cells, self.refined(cells, self.pooled(self.read(cells, logits)))) / self.temperature
        return logits.where(cells.counts.sum(dim=1, keepdim=True) > 0, self.blank)


def fit_ensemble(
    problem: Problem, query: Graph, reference: Graph, logits: Tensor, mixture: Mixture, config: StamapperConfig
) -> Ensemble:
    """`logits` are the network's, for the query's cells.

    Intensities and 0/1 markers are read by the network and the discriminant alone: they are no draws of molecules,
    and a type there rests on a marker or two rather than on a cluster.
    """
    resolved = min(RESOLVED_TYPES / problem.n_types, 1)
    network = 1 - config.discriminant_weight - config.count_weight
    votes = shares(torch.tensor([resolved * network, config.discriminant_weight, config.count_weight])).tolist()
    if problem.counted:
        ensemble = Ensemble(votes, resolved * config.refinement, resolved * config.smoothing)
    else:
        ensemble = Ensemble([votes[0], votes[1] + votes[2]], 0.0, 0.0)
    cells, log_prior = query.cells, mixture.composition.log()
    weights, offsets = reference_discriminant(reference.cells.scaled, problem.labels)
    ensemble.keep(
        log_rates=mixture.log_rates,
        log_prior=log_prior,
        reference_weights=weights,
        reference_offsets=offsets + log_prior,
    )
    readings = ensemble.read(cells, logits)
    refined = pooled = ensemble.pooled(readings)
    for _ in range(REFINEMENTS):
        members = softmax(refined)
        weights, offsets = discriminant(cells.components, members, 0.05)
        ensemble.keep(query_weights=weights, query_offsets=offsets + members.sum(dim=0).add(1e-3).log())
        refined = ensemble.refined(cells, pooled)
    ensemble.keep(
        landmark_points=query.space.points.T,
        landmark_log_sizes=torch.bincount(query.groups).float().log(),
        landmark_calls=query.by_landmark(softmax(refined)),
        temperature=logits.new_ones(()),
        blank=log_prior if problem.blank is None else (problem.blank + mixture.composition).log(),
    )
    if config.calibrate:
        ensemble.keep(temperature=temperature(ensemble.smoothed(cells, refined), readings, problem.query.weights))
    return ensemble

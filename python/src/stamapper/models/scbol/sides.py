"""The reference and the query as the encoder sees them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from stamapper.features.normalise import dense
from stamapper.features.problem import Problem, Sample
from stamapper.models.scbol.encoders import Encoder
from stamapper.models.scbol.network import logged, scaled

Scaling = tuple[Tensor, Tensor]  # each gene's centre and spread


@dataclass(frozen=True)
class Side:
    counts: Tensor
    features: Tensor  # (cells, genes)
    around: Tensor | None  # (cells, genes) the mean features of each cell's spatial neighbours, for the graph encoder
    datasets: Tensor  # (cells,) 0 for the query, and 1, 2, ... for the references
    chances: Tensor  # (cells,) relative chance of being drawn into a batch

    def draw(self, n: int) -> Tensor:
        return torch.multinomial(self.chances, n, replacement=True)

    def embed(self, encoder: Encoder) -> Tensor:
        return encoder(self.features, None if self.around is None else encoder.send(self.around))


def make_side(
    sample: Sample, total: float | None, scaling: Scaling, graph: bool, datasets: Tensor, chances: Tensor
) -> Side:
    """Without coordinates, a cell is its own neighbourhood."""
    features = scaled(logged(sample.counts, total), *scaling)
    around = features if graph else None
    if graph and sample.around is not None:
        tissue, index = sample.around.counts, sample.around.index
        blocks = (index[start : start + 512] for start in range(0, len(index), 512))
        around = torch.cat(
            [
                scaled(logged(dense(tissue[rows.ravel()], features.device), total), *scaling)
                .view(*rows.shape, -1)
                .mean(dim=1)
                for rows in blocks
            ]
        )
    return Side(sample.counts, features, around, datasets, chances)


def _moments(values: Tensor, weights: Tensor) -> Scaling:
    weights = weights / weights.sum()
    centre = weights @ values
    return centre, (weights @ (values - centre).square_()).sqrt()


def pooled_scaling(problem: Problem, total: float | None) -> tuple[Scaling, Scaling]:
    """The published features: z-scores over both sides together."""
    values = torch.cat([logged(problem.reference.counts, total), logged(problem.query.counts, total)])
    scaling = values.mean(dim=0), values.std(dim=0, correction=0).clamp_min(1e-6)
    return scaling, scaling


def matched_scaling(problem: Problem, total: float | None, calls: Tensor) -> tuple[Scaling, Scaling]:
    """Each side's scaling, measured on the same mix of types, so that it removes the platform and not the biology.

    `calls` is each query cell's reference type, or negative for novel cells.
    """
    known, n = calls >= 0, problem.n_types
    if not known.any():
        return pooled_scaling(problem, total)
    in_reference, in_query = problem.labels.bincount(minlength=n), calls[known].bincount(minlength=n)
    mix = in_query.sqrt() * in_reference.clamp_max(50).sqrt()
    weights = (mix / in_reference)[problem.labels], (mix / in_query.clamp_min(1))[calls.clamp_min(0)] * known

    def scaling(counts: Tensor, weights: Tensor) -> Scaling:
        centre, spread = _moments(logged(counts, total), weights)
        usual = spread.square().mean().sqrt().clamp_min(1e-3)
        return centre, (spread + usual) / 2

    return scaling(problem.reference.counts, weights[0]), scaling(problem.query.counts, weights[1])

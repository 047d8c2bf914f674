"""The reference and the query as the encoder sees them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from stamapper.features.normalise import dense, logged
from stamapper.features.problem import Sample
from stamapper.models.scbol.encoders import Encoder
from stamapper.models.scbol.scaling import Scaling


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
    features = scaling(logged(sample.counts, total))
    around = features if graph else None
    if graph and sample.around is not None:
        tissue, index = sample.around.counts, sample.around.index
        blocks = (index[start : start + 512] for start in range(0, len(index), 512))
        around = torch.cat(
            [
                scaling(logged(dense(tissue[rows.ravel()], features.device), total)).view(*rows.shape, -1).mean(dim=1)
                for rows in blocks
            ]
        )
    return Side(sample.counts, features, around, datasets, chances)

"""What the network is trained on: the reference's labels. The query takes part through the genes' states."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from stamapper.models.hetero.config import StamapperConfig
from stamapper.models.hetero.network import Landmarks, Network, Nodes


def smoothed_loss(logits: Tensor, labels: Tensor, weights: Tensor | None, smoothing: float) -> Tensor:
    """Cross-entropy with a weight for each type, plus unweighted label smoothing."""
    logs = logits.T.log_softmax(dim=0).T
    return (1 - smoothing) * nll_loss(logs, labels, weights) - smoothing * logs.mean()


@dataclass
class Objective:
    network: Network
    cells: Nodes  # the reference's
    landmarks: Landmarks
    labels: Tensor
    type_weights: Tensor  # (types,) on a cell's loss
    config: StamapperConfig

    @cached_property
    def batches(self) -> Tensor:
        """(steps, batch) cells, drawn by weight."""
        steps, batch = self.config.steps, self.config.batch
        return torch.multinomial(self.type_weights[self.labels], steps * batch, replacement=True).view(steps, batch)

    def disturbed(self, nodes: Nodes) -> Nodes:
        """With noise, and genes dropped at random, so that no call rests on one that the other platform may miss."""
        if self.config.noise:
            nodes = nodes._replace(features=torch.normal(nodes.features, self.config.noise))
        if not self.config.gene_dropout:
            return nodes

        def kept(like: Tensor) -> Tensor:
            return torch.rand_like(like).gt_(self.config.gene_dropout).div_(1 - self.config.gene_dropout)

        mask = kept(nodes.features)
        edges = mask if mask.shape == nodes.expressed.shape else kept(nodes.expressed)
        return nodes._replace(features=nodes.features * mask, expressed=nodes.expressed * edges)

    def __call__(self, step: int) -> dict[str, Tensor]:
        """A reference that fits in a batch is taken whole, and weighted."""
        if len(self.labels) <= self.config.batch:
            nodes, labels, weights = self.cells, self.labels, self.type_weights
        else:
            nodes, labels, weights = self.cells.take(self.batches[step]), self.labels[self.batches[step]], None
        logits = self.network(self.disturbed(nodes), self.network.settle(self.landmarks))[0]
        return {"reference": smoothed_loss(logits, labels, weights, self.config.label_smoothing)}

"""What the network is trained on."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from stamapper.models.hetero.config import StamapperConfig
from stamapper.models.hetero.network import Network, Nodes


def smoothed_loss(logits: Tensor, labels: Tensor, weights: Tensor, smoothing: float) -> Tensor:
    """Cross-entropy with a weight for each type, plus unweighted label smoothing."""
    logs = logits.log_softmax(dim=1)
    return (1 - smoothing) * nll_loss(logs, labels, weights) - smoothing * logs.mean()


@dataclass
class Objective:
    network: Network
    cells: Nodes  # the query's, then the reference's
    landmarks: Nodes
    sizes: Tensor  # (landmarks,)
    labels: Tensor  # (reference cells,)
    type_weights: Tensor  # (types,) on a reference cell's loss
    targets: Tensor | None  # (query cells, types) the guide's probabilities, for self-training
    config: StamapperConfig

    @cached_property
    def batches(self) -> tuple[Tensor, Tensor]:
        """The reference and the query cells of every step. Large references are drawn by weight instead of weighted."""
        shape, device = (self.config.steps, self.config.batch), self.labels.device
        n_query = len(self.cells.share) - len(self.labels)
        if self.whole:
            known = torch.arange(len(self.labels), device=device).expand(self.config.steps, -1)
        else:
            known = torch.multinomial(self.type_weights[self.labels], shape[0] * shape[1], True).view(shape)
        return known, torch.randint(n_query, (shape[0], 0 if self.targets is None else shape[1]), device=device)

    @property
    def whole(self) -> bool:
        return len(self.labels) <= self.config.batch

    def disturbed(self, nodes: Nodes) -> Nodes:
        """With genes dropped at random, so that no call rests on one that the other platform may miss."""
        if not self.config.gene_dropout:
            return nodes

        def kept(like: Tensor) -> Tensor:
            return torch.rand_like(like).gt_(self.config.gene_dropout).div_(1 - self.config.gene_dropout)

        mask = kept(nodes.features)
        edges = mask if mask.shape == nodes.expressed.shape else kept(nodes.expressed)
        return nodes._replace(features=nodes.features * mask, expressed=nodes.expressed * edges)

    def __call__(self, step: int) -> dict[str, Tensor]:
        known, asked = (batch[step] for batch in self.batches)
        nodes = self.cells.take(torch.cat([known + len(self.cells.share) - len(self.labels), asked]))
        logits = self.network(self.disturbed(nodes), self.network.settle(self.landmarks, self.sizes))[0]
        weights = self.type_weights if self.whole else torch.ones_like(self.type_weights)
        losses = {
            "reference": smoothed_loss(logits[: len(known)], self.labels[known], weights, self.config.label_smoothing)
        }
        if self.targets is not None:
            targets = self.targets[asked]
            losses["query"] = (
                -self.config.self_training * (targets * logits[len(known) :].log_softmax(dim=1)).sum(dim=1).mean()
            )
        return losses

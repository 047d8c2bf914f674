"""A trained STAMapper, frozen so that a cell's scores depend on that cell alone."""

from typing import Any

import torch
from torch import Tensor

from stamapper.models.hetero.graph import Space, View
from stamapper.models.hetero.guide import Guide, floored
from stamapper.models.hetero.network import LAYERS, Context, Network
from stamapper.models.protocol import Classifier, Scores


class Stamapper(Classifier):
    attends = True
    from_landmarks: Tensor
    from_genes: Tensor
    gene_embedding: Tensor
    temperature: Tensor

    def __init__(
        self, space: dict[str, Any], guide: dict[str, Any], network: dict[str, Any], n_nodes: int, guide_weight: float
    ) -> None:
        super().__init__(space=space, guide=guide, network=network, n_nodes=n_nodes, guide_weight=guide_weight)
        self.space, self.guide, self.network = Space(**space), Guide(**guide), Network(**network)
        self.guide_weight = guide_weight
        n_landmarks, width = len(self.space.points), network["width"]
        self.register_buffer("from_landmarks", torch.zeros(LAYERS, n_landmarks, width))
        self.register_buffer("from_genes", torch.zeros(LAYERS, n_nodes, width))
        self.register_buffer("gene_embedding", torch.zeros(n_nodes, width))
        self.register_buffer("temperature", torch.ones(()))

    @property
    def messages(self) -> Context:
        return Context(self.from_landmarks, self.from_genes, self.gene_embedding)

    def uncalibrated(self, cells: View) -> tuple[Tensor, Tensor]:
        """Logits and embeddings."""
        logits, embedding = self.network(cells.nodes, self.messages)
        if self.guide_weight:
            logits = floored(logits).lerp(self.guide(cells), self.guide_weight)
        return logits, embedding

    def forward(self, counts: Tensor, context: Tensor | None) -> Scores:
        logits, embedding = self.uncalibrated(self.space(counts))
        return Scores((logits / self.temperature).softmax(dim=1), embedding)

    def attention(self, counts: Tensor, context: Tensor | None) -> Tensor:
        nodes = self.space(counts).nodes
        cells = self.network.embed(nodes, self.messages)
        weights = self.network.attention.weights(cells, self.gene_embedding, nodes.expressed).mean(dim=0)
        return torch.zeros_like(counts).index_copy_(1, self.space.genes.nonzero()[:, 0], weights)

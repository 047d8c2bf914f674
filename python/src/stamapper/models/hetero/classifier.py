"""A trained STAMapper, frozen so that a cell's scores depend on that cell alone."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from stamapper.models.hetero.graph import Space
from stamapper.models.hetero.mixture import Mixture
from stamapper.models.hetero.network import LAYERS, Context, Network
from stamapper.models.protocol import Classifier, Scores


class Stamapper(Classifier):
    attends = True
    from_landmarks: Tensor
    from_genes: Tensor
    gene_embedding: Tensor
    landmark_fits: Tensor

    def __init__(self, space: dict[str, Any], network: dict[str, Any], count_weight: float) -> None:
        super().__init__(space=space, network=network, count_weight=count_weight)
        self.space, self.network = Space(**space), Network(**network)
        self.mixture = Mixture(network["n_types"], len(self.space.mean))
        self.count_weight = count_weight
        n_landmarks, n_genes, width = len(self.space.points), len(self.space.genes), network["width"]
        self.register_buffer("from_landmarks", torch.zeros(LAYERS, n_landmarks, width))
        self.register_buffer("from_genes", torch.zeros(LAYERS, n_genes, width))
        self.register_buffer("gene_embedding", torch.zeros(n_genes, width))
        self.register_buffer("landmark_fits", torch.zeros(n_landmarks, network["n_types"]))

    @property
    def messages(self) -> Context:
        return Context(self.from_landmarks, self.from_genes, self.gene_embedding)

    def forward(self, counts: Tensor, context: Tensor | None) -> Scores:
        nodes = self.space.nodes(counts)
        logits, embedding = self.network(nodes, self.messages)
        probabilities = logits.softmax(dim=1)
        if self.count_weight:
            similar = embedding_bag(nodes.similar, self.landmark_fits, per_sample_weights=nodes.share, mode="sum")
            fits = (self.mixture(counts) + similar) / 2 + self.mixture.composition.log()
            probabilities = probabilities.lerp(fits.softmax(dim=1), self.count_weight)
        return Scores(probabilities, embedding)

    def attention(self, counts: Tensor, context: Tensor | None) -> Tensor:
        nodes = self.space.nodes(counts)
        cells = self.network.embed(nodes, self.messages)
        weights = self.network.attention.weights(cells, self.gene_embedding, nodes.expressed).mean(dim=0)
        return torch.zeros_like(counts).index_copy_(1, self.space.genes, weights)

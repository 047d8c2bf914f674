"""The trained encoder and both sets of prototypes, as a classifier of single cells."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from stamapper.features.normalise import logged, softmax
from stamapper.models.protocol import KNOWN, Classifier, Scores
from stamapper.models.scbol.encoders import Encoder
from stamapper.models.scbol.scaling import Scaling


class Prototypes(nn.Module):
    def __init__(self, types: Tensor, centres: Tensor) -> None:
        super().__init__()
        self.types, self.centres = nn.Parameter(types), nn.Parameter(centres)

    def forward(self) -> tuple[Tensor, Tensor]:
        """Unit vectors of the reference's types and of the query's clusters."""
        return normalize(self.types, dim=1), normalize(self.centres, dim=1)


class ScbolClassifier(Classifier):
    """A cell is novel when its nearest query prototype is; the reference prototypes give its probabilities."""

    centre: Tensor
    spread: Tensor
    groups: Tensor  # (query prototypes,) KNOWN, or the novel group

    def __init__(self, **blueprint: Any) -> None:
        super().__init__(**blueprint)
        n_genes, n_types, n_clusters, width = (blueprint[key] for key in ("n_genes", "n_types", "n_clusters", "width"))
        self.n_novel, self.spatial_neighbours = blueprint["n_novel"], blueprint["spatial_neighbours"]
        self.encoder = Encoder(n_genes, blueprint["hidden"], width, self.spatial_neighbours > 0)
        self.prototypes = Prototypes(torch.ones(n_types, width), torch.ones(n_clusters, width))
        self.register_buffer("centre", torch.zeros(n_genes))
        self.register_buffer("spread", torch.ones(n_genes))
        self.register_buffer("groups", torch.full((n_clusters,), KNOWN))

    def features(self, counts: Tensor) -> Tensor:
        return Scaling(self.centre, self.spread)(logged(counts, self.blueprint["total"]))

    def message(self, counts: Tensor) -> Tensor:
        return self.encoder.send(self.features(counts))

    def forward(self, counts: Tensor, context: Tensor | None) -> Scores:
        features = self.features(counts)
        if self.spatial_neighbours and context is None:
            context = self.encoder.send(features)
        return self.scores(self.encoder(features, context if self.spatial_neighbours else None))

    def clusters(self, embedding: Tensor) -> Tensor:
        return (embedding @ self.prototypes()[1].T).argmax(dim=1)

    def scores(self, embedding: Tensor) -> Scores:
        logits = embedding @ self.prototypes()[0].T / self.blueprint["temperature"]
        return Scores(softmax(logits), embedding, self.groups[self.clusters(embedding)])

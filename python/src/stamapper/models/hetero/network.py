"""The heterogeneous graph network, as dense matrix products.

Messages come from a fixed set of landmark cells and from the genes. `settle` passes messages among those;
`forward` then takes any cell through the same layers. When every cell is a landmark, this is message passing
on the paper's whole graph.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding_bag, layer_norm, leaky_relu

from stamapper.features.normalise import shares
from stamapper.models.hetero.config import EDGES

LAYERS = 2
SLOPE = 0.05
ATTENTION_SLOPE = 0.2


class Nodes(NamedTuple):
    """Cells with their edges."""

    features: Tensor  # (cells, inputs)
    expressed: Tensor  # (cells, genes) edge weights; 0 where there is no edge
    similar: Tensor  # (cells, k) landmarks
    share: Tensor  # (cells, k) each landmark's weight in the mean; 0 for a filtered edge

    def take(self, rows: Tensor) -> "Nodes":
        return Nodes(*(part[rows] for part in self))

    def gather(self, values: Tensor) -> Tensor:
        """For each cell, the mean of its landmarks' rows of `values`."""
        return embedding_bag(self.similar, values, per_sample_weights=self.share, mode="sum")


class Context(NamedTuple):
    """What the landmarks and the genes send to a cell."""

    landmarks: Tensor  # (layers, landmarks, width) messages
    genes: Tensor  # (layers, genes, width) messages
    embedding: Tensor  # (genes, width) final gene states


class Activation(nn.Module):
    """LayerNorm with its bias, then LeakyReLU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)

    def forward(self, values: Tensor) -> Tensor:
        return leaky_relu(self.norm(values), SLOPE)


class Attention(nn.Module):
    """Multi-head attention of a cell to the genes that it expresses."""

    def __init__(self, width: int, n_types: int, heads: int, drop: float) -> None:
        super().__init__()
        self.heads, self.drop = heads, drop
        self.cell = nn.Linear(width, heads * n_types, bias=False)
        self.gene = nn.Linear(width, heads * n_types, bias=False)
        self.towards = nn.Parameter(nn.init.xavier_normal_(torch.empty(heads, n_types)))
        self.source = nn.Parameter(nn.init.xavier_normal_(torch.empty(heads, n_types)))
        self.bias = nn.Parameter(torch.zeros(n_types))

    def factors(self, cells: Tensor, genes: Tensor, expressed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Edge factors (heads, cells, genes), gene factors (heads, genes, 1) and values (heads, genes, types).

        exp(LeakyReLU(a + b)) is exp(slope a) exp(b) max(exp((1 - slope) a), exp((slope - 1) b)). The first factor
        cancels in the softmax, so no exponential is taken for an edge.
        """
        values = self.gene(genes).unflatten(1, (self.heads, -1)).transpose(0, 1)
        queries = (self.towards[:, None] @ self.cell.weight.unflatten(0, (self.heads, -1))).squeeze(1)
        a = (queries @ cells.T).clamp(-20, 20)[:, :, None]
        b = (values @ self.source[:, :, None]).clamp(-20, 20)
        rest = 1 - ATTENTION_SLOPE
        return torch.maximum((rest * a).exp(), (-rest * b).exp().transpose(1, 2)) * expressed, b.exp(), values

    def weights(self, cells: Tensor, genes: Tensor, expressed: Tensor) -> Tensor:
        """(heads, cells, genes), summing to 1 over a cell's genes."""
        edges, scale, _ = self.factors(cells, genes, expressed)
        edges = edges * scale.transpose(1, 2)
        return edges / edges.sum(dim=2, keepdim=True).clamp_min(1e-18)

    def forward(self, cells: Tensor, genes: Tensor, expressed: Tensor) -> Tensor:
        edges, scale, values = self.factors(cells, genes, expressed)
        sums = dropout(edges, self.drop, self.training) @ (scale * values)
        return (sums / (edges @ scale).clamp_min(1e-18)).mean(dim=0) + self.bias


class Network(nn.Module):
    def __init__(
        self,
        n_inputs: int,
        n_types: int,
        *,
        width: int,
        heads: int,
        drop: float,
        attention_drop: float,
        direct: bool,
        edges: list[str],
    ) -> None:
        super().__init__()
        self.drop = drop
        self.used = set(edges)
        self.cell_input = nn.Linear(n_inputs, width, bias=False)
        self.gene_input = nn.Linear(n_inputs, width, bias=False)
        self.edge = nn.ModuleDict({edge: nn.Linear(width, width, bias=False) for edge in EDGES})
        self.cell_first, self.gene_first, self.cell_hidden, self.gene_hidden = (Activation(width) for _ in range(4))
        self.attention = Attention(width, n_types, heads, attention_drop)
        # The paper normalises the logits, which leaves two types only two possible outputs.
        self.direct = nn.Linear(width, n_types, bias=False) if direct else None

    def send(self, edge: str, states: Tensor) -> Tensor:
        return self.edge[edge](states) if edge in self.used else torch.zeros_like(states)

    def first_cells(self, nodes: Nodes) -> Tensor:
        return dropout(self.cell_first(self.cell_input(nodes.features)), self.drop, self.training)

    def next_cells(self, cells: Tensor, nodes: Nodes, by_cell: Tensor, landmarks: Tensor, genes: Tensor) -> Tensor:
        return self.cell_hidden(
            torch.addmm(self.send("cell_self_loop", cells) + nodes.gather(landmarks), by_cell, genes)
        )

    def settle(self, landmarks: Nodes, sizes: Tensor) -> Context:
        """Pass messages among the genes and the landmarks, each of which stands for `sizes` cells."""
        by_cell, by_gene = shares(landmarks.expressed), shares(landmarks.expressed.T * sizes)
        cells = self.first_cells(landmarks)
        genes = dropout(self.gene_first(by_gene @ self.gene_input(landmarks.features)), self.drop, self.training)
        from_cells, from_genes = [], []
        for layer in range(LAYERS):
            from_cells.append(self.send("cell_similar_to_cell", cells))
            from_genes.append(self.send("gene_expressed_by_cell", genes))
            genes = self.gene_hidden(
                self.send("gene_self_loop", genes) + self.send("cell_express_gene", by_gene @ cells)
            )
            if layer + 1 < LAYERS:
                cells = self.next_cells(cells, landmarks, by_cell, from_cells[-1], from_genes[-1])
        return Context(torch.stack(from_cells), torch.stack(from_genes), genes)

    def embed(self, nodes: Nodes, context: Context) -> Tensor:
        cells, by_cell = self.first_cells(nodes), shares(nodes.expressed)
        for landmarks, genes in zip(context.landmarks, context.genes, strict=True):
            cells = self.next_cells(cells, nodes, by_cell, landmarks, genes)
        return cells

    def forward(self, nodes: Nodes, context: Context) -> tuple[Tensor, Tensor]:
        """Logits (cells, types) and embeddings (cells, width)."""
        cells = self.embed(nodes, context)
        logits = self.attention(cells, context.embedding, nodes.expressed)
        return (layer_norm(logits, logits.shape[1:]) if self.direct is None else logits + self.direct(cells)), cells

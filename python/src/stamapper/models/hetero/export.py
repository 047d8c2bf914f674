"""The cell-gene graph as a DGL heterograph."""

from typing import Any

import torch
from torch import Tensor

from stamapper.errors import InputError
from stamapper.models.hetero.network import Landmarks


def heterograph(landmarks: Landmarks) -> Any:
    """The graph on which `Network.settle` passes messages. An edge's `weight` is its share in its target's mean."""
    try:
        import dgl
    except ImportError:
        raise InputError("Exporting the graph needs DGL, which runs on Python 3.11: install the extra [dgl].") from None

    def from_matrix(weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        targets, sources = weights.nonzero(as_tuple=True)
        return sources, targets, weights[targets, sources]

    def loops(n: int) -> tuple[Tensor, Tensor, Tensor]:
        return torch.arange(n), torch.arange(n), torch.ones(n)

    nodes, (n_cells, n_genes) = landmarks.nodes, landmarks.by_cell.shape
    slots, cells, shares = from_matrix(nodes.share)
    edges = {
        ("cell", "cell_self_loop", "cell"): loops(n_cells),
        ("gene", "gene_self_loop", "gene"): loops(n_genes),
        ("cell", "cell_similar_to_cell", "cell"): (nodes.similar[cells, slots], cells, shares),
        ("cell", "cell_express_gene", "gene"): from_matrix(landmarks.by_gene),
        ("gene", "gene_expressed_by_cell", "cell"): from_matrix(landmarks.by_cell),
    }
    graph = dgl.heterograph({kind: edge[:2] for kind, edge in edges.items()}, {"cell": n_cells, "gene": n_genes})
    for kind, edge in edges.items():
        graph.edges[kind].data["weight"] = edge[2]
    graph.nodes["cell"].data["features"] = nodes.features
    return graph

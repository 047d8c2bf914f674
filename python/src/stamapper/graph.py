"""The graph that STAMapper trains on, for use in other graph models."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from stamapper.api import Inputs, LabelKey
from stamapper.features.sketch import pose_problem
from stamapper.inputs.formats import Data
from stamapper.inputs.pairs import Pairs
from stamapper.models.hetero.config import StamapperConfig
from stamapper.models.hetero.export import heterograph
from stamapper.models.hetero.graph import join
from stamapper.models.hetero.method import graphs
from stamapper.models.settings import Settings, resolve
from stamapper.runtime import running


class CellGeneGraph(NamedTuple):
    graph: Any  # a dgl.DGLGraph
    cells: pd.DataFrame  # a row a cell node: its name, its source (query or reference) and its label
    genes: list[str]  # the gene nodes


def to_dgl(
    query: Data,
    reference: Data,
    *,
    label_key: LabelKey = None,
    layer: str | None = None,
    gene_map: Pairs = None,
    label_map: Pairs = None,
    seed: int = 0,
    config: Settings = "paper",
) -> CellGeneGraph:
    """The cell-gene graph, with the paper's five edge types, as a DGL heterograph. The arguments are `annotate`'s.

    The cell nodes are the cells that a fit would use: all those with counts, up to about 12,000 of the query and
    10,000 of the reference. Cells have ``features``, and edges a ``weight`` that sums to 1 over a node's incoming
    edges of one type.
    """
    settings = resolve("stamapper", config, None)
    assert isinstance(settings, StamapperConfig)
    with running(seed, "cpu") as runtime, torch.no_grad():
        inputs = Inputs.open(query, reference, label_key, None, layer, gene_map, label_map)
        matched = inputs.match()
        problem, used, kept = pose_problem(
            inputs.query,
            inputs.references,
            matched,
            inputs.labels,
            runtime,
            n_variable=settings.variable_genes,
            n_markers=settings.marker_genes,
            n_neighbours=0,
        )
        asked, known, _ = graphs(problem, replace(settings, landmarks=None))
        graph = heterograph(join(asked, known)[0])
    labels = np.array(inputs.labels.types, dtype=object)[kept][problem.labels.numpy()]
    cells = [
        pd.DataFrame({"name": problem.query.names, "source": "query"}),
        pd.DataFrame({"name": problem.reference.names, "source": "reference", "label": labels}),
    ]
    genes = [matched.names[gene] for gene in used[asked.space.genes.numpy() > 0]]
    return CellGeneGraph(graph, pd.concat(cells, ignore_index=True), genes)

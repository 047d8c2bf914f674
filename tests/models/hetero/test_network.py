import sys
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy, layer_norm, leaky_relu

import simulated
import stamapper
from stamapper import StamapperConfig
from stamapper.models.hetero.config import EDGES
from stamapper.models.hetero.export import heterograph
from stamapper.models.hetero.graph import join
from stamapper.models.hetero.method import graphs, new_network
from stamapper.models.hetero.network import attended
from stamapper.models.hetero.objective import smoothed_loss

SMALL = {"width": 12, "heads": 3}
PAPER = replace(StamapperConfig.paper(), **SMALL)
with_dgl = pytest.mark.skipif(sys.version_info >= (3, 12), reason="DGL has no build for this Python; CI runs 3.11 too")


def built(config, seed=0):
    torch.manual_seed(seed)
    problem = simulated.problem(seed=seed)[0]
    query, reference, _ = graphs(problem, config)
    landmarks = join(query, reference)[0]
    network = new_network(landmarks.nodes, problem.n_types, config).eval()
    for parameter in network.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return network, landmarks, query


def assert_same_outputs_and_gradients(network, fast, slow):
    probes = [torch.randn_like(output) for output in fast]
    gradients = [
        torch.autograd.grad(
            sum((a * b).sum() for a, b in zip(outputs, probes, strict=True)), list(network.parameters())
        )
        for outputs in (fast, slow)
    ]
    torch.testing.assert_close(fast, slow, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)
    assert sum(gradient.abs().max() > 0.01 for gradient in gradients[0]) > 15


def fast_outputs(network, landmarks):
    context = network.settle(landmarks)
    return (*network(landmarks.nodes, context), context.embedding)


def activate(layer, values):
    return leaky_relu(layer_norm(values, values.shape[1:], layer.norm.weight) + layer.norm.bias, 0.05)


def by_dgl(dgl, network, graph):
    """The paper's model, with unweighted means over edges and DGL's own attention layer."""
    copy, mean = dgl.function.copy_u, dgl.function.mean
    graph.nodes["cell"].data["m"] = network.gene_input(graph.nodes["cell"].data["features"])
    graph.update_all(copy("m", "m"), mean("m", "h"), etype="cell_express_gene")
    states = {
        "cell": activate(network.cell_first, network.cell_input(graph.nodes["cell"].data["features"])),
        "gene": activate(network.gene_first, graph.nodes["gene"].data["h"]),
    }
    for _ in range(2):
        for source, edge, _ in graph.canonical_etypes:
            graph.nodes[source].data[edge] = network.edge[edge](states[source])
        graph.multi_update_all({edge: (copy(edge, "m"), mean("m", "h")) for edge in EDGES}, "sum")
        states = {kind: activate(getattr(network, f"{kind}_hidden"), graph.nodes[kind].data["h"]) for kind in states}
    own, width = network.attention, states["cell"].shape[1]
    layer = dgl.nn.GATConv((width, width), len(own.bias), own.heads, negative_slope=0.2, bias=False)
    weights = {
        "fc_src.weight": own.gene.weight,
        "fc_dst.weight": own.cell.weight,
        "attn_l": own.source[None],
        "attn_r": own.towards[None],
    }
    heads = torch.func.functional_call(
        layer, weights, (graph["gene_expressed_by_cell"], (states["gene"], states["cell"]))
    )
    return layer_norm(heads.mean(dim=1) + own.bias, own.bias.shape), states["cell"], states["gene"]


@with_dgl
@pytest.mark.parametrize("seed", range(2))
def test_the_paper_preset_is_dgls_message_passing(need, seed):
    network, landmarks, _ = built(PAPER, seed)
    slow = by_dgl(need("dgl"), network, heterograph(landmarks))
    assert_same_outputs_and_gradients(network, fast_outputs(network, landmarks), slow)


@with_dgl
def test_the_exported_graph_has_the_datas_edges(need):
    need("dgl")
    query, reference = simulated.tissue()
    graph, cells, genes = stamapper.to_dgl(query, reference, label_key="cell_type")
    assert set(graph.etypes) == set(EDGES)
    expressed = graph.adj_external(etype="cell_express_gene", scipy_fmt="csr").toarray() > 0
    for source, data in (("query", query), ("reference", reference)):
        own = cells["source"] == source
        assert (expressed[own] == (data[cells["name"][own].to_numpy(object), genes].X.toarray() > 0)).all()
    kinds = cells["label"].fillna("query").to_numpy(object)
    senders, receivers = (ends.numpy() for ends in graph.edges(etype="cell_similar_to_cell"))
    assert (kinds[senders] == kinds[receivers]).all()
    assert (graph.in_degrees(etype="cell_similar_to_cell")[: query.n_obs] == 5).all()


def test_the_export_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)
    with pytest.raises(stamapper.InputError, match=r"\[dgl\]"):
        stamapper.to_dgl(*simulated.tissue(), label_key="cell_type")


def by_loops(network, landmarks):
    nodes, by_cell, by_gene = landmarks

    def mean(weights, rows):
        return torch.stack([sum(weight * row for weight, row in zip(own, rows, strict=True)) for own in weights])

    edge = network.edge
    cells = activate(network.cell_first, network.cell_input(nodes.features))
    genes = activate(network.gene_first, mean(by_gene, network.gene_input(nodes.features)))
    for _ in range(2):
        similar = torch.stack([share @ cells[index] for share, index in zip(nodes.share, nodes.similar, strict=True)])
        to_cells = edge["cell_self_loop"](cells) + edge["cell_similar_to_cell"](similar)
        to_cells = to_cells + mean(by_cell, edge["gene_expressed_by_cell"](genes))
        to_genes = edge["gene_self_loop"](genes) + mean(by_gene, edge["cell_express_gene"](cells))
        cells, genes = activate(network.cell_hidden, to_cells), activate(network.gene_hidden, to_genes)
    own = network.attention
    queries, values = (part.unflatten(1, (own.heads, -1)) for part in (own.cell(cells), own.gene(genes)))
    logits = []
    for query, expressed in zip(queries, nodes.expressed, strict=True):
        scores = leaky_relu((query * own.towards).sum(dim=1) + (values * own.source).sum(dim=2), 0.2)
        logits.append(((scores + expressed.log()[:, None]).softmax(dim=0)[:, :, None] * values).sum(dim=0).mean(dim=0))
    return torch.stack(logits) + own.bias + network.direct(cells), cells, genes


@pytest.mark.parametrize("seed", range(2))
def test_the_default_network_equals_loops_over_edges(seed):
    network, landmarks, _ = built(StamapperConfig(**SMALL), seed)
    assert_same_outputs_and_gradients(network, fast_outputs(network, landmarks), by_loops(network, landmarks))


def test_a_cell_scored_later_gets_what_it_had_in_the_whole_graph():
    network, landmarks, query = built(PAPER)
    counts = simulated.problem()[0].query.counts
    later = network(query.space(counts[:7]).nodes, network.settle(landmarks))[0]
    torch.testing.assert_close(later, fast_outputs(network, landmarks)[0][:7], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("scale", [0.1, 8])
@pytest.mark.parametrize("shape", [(30, 20), (3, 30, 20)])
def test_factored_attention_is_exact_for_large_scores_and_for_edges_by_head(scale, shape):
    torch.manual_seed(0)
    a, b, values = scale * torch.randn(3, 30, 1), scale * torch.randn(3, 20, 1), torch.rand(3, 20, 4)
    edges = torch.rand(shape) * (torch.rand(shape) < 0.4)
    expected = (leaky_relu(a + b.transpose(1, 2), 0.2).double().exp() * edges) @ values.double()
    torch.testing.assert_close(attended(a, b, edges, values).double(), expected, rtol=1e-4, atol=0)


def test_the_loss_is_weighted_cross_entropy_plus_smoothing():
    torch.manual_seed(0)
    logits, labels, weights = torch.randn(20, 4), torch.arange(20) % 4, torch.tensor([1.0, 2, 3, 4])
    torch.testing.assert_close(
        smoothed_loss(logits, labels, None, 0.1), cross_entropy(logits, labels, label_smoothing=0.1)
    )
    torch.testing.assert_close(smoothed_loss(logits, labels, weights, 0.0), cross_entropy(logits, labels, weights))

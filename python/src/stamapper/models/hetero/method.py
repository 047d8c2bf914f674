"""Training STAMapper."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding_bag

from stamapper.features.normalise import group_means
from stamapper.features.problem import Problem
from stamapper.models import training
from stamapper.models.hetero.classifier import Stamapper
from stamapper.models.hetero.config import StamapperConfig
from stamapper.models.hetero.graph import build_graph, joined
from stamapper.models.hetero.mixture import fit_mixture
from stamapper.models.hetero.network import Nodes
from stamapper.models.protocol import Scores, Trained
from stamapper.runtime import Runtime


def restore(blueprint: dict[str, Any]) -> Stamapper:
    return Stamapper(**blueprint)


def train(problem: Problem, config: StamapperConfig, runtime: Runtime) -> Trained:
    every = torch.ones_like(problem.query.counts[0], dtype=torch.bool)
    masks = (every, every)
    space, query = build_graph(problem.query.counts, problem.query.weights, masks, problem.counted, config)

    def smooth(values: Tensor) -> Tensor:
        means = group_means(values, query.groups, len(query.sizes))
        return (
            values + embedding_bag(query.cells.similar, means, per_sample_weights=query.cells.share, mode="sum")
        ) / 2

    mixture, posterior = fit_mixture(problem, smooth)
    sizes = torch.bincount(problem.labels)
    weights = (mixture.composition / sizes)[problem.labels]
    _, reference = build_graph(problem.reference.counts, weights, masks, problem.counted, config, problem.labels)
    graph = joined(query, reference)
    shape = {"n_inputs": len(space.inputs), "n_types": problem.n_types, "width": config.width, "heads": config.heads}
    shape |= {"drop": config.dropout, "attention_drop": config.attention_dropout, "direct": config.direct}
    model = Stamapper(space.blueprint, shape | {"edges": list(config.edges)}, config.count_weight).to(runtime.device)
    model.space, model.mixture, network, n = space, mixture, model.network, len(problem.query)
    chance = sizes.float().rsqrt()[problem.labels]

    def losses(step: int) -> dict[str, Tensor]:
        known = torch.multinomial(chance, config.batch, replacement=True)
        asked = torch.randint(n, (config.batch,), device=runtime.device)
        nodes = graph.cells.take(torch.cat([known + n, asked]))
        kept = (torch.rand_like(nodes.features) > config.gene_dropout) / (1 - config.gene_dropout)
        nodes = Nodes(nodes.features * kept, nodes.expressed * kept, *nodes[2:])
        logits = network(nodes, network.settle(graph.landmarks, graph.sizes))[0].split(config.batch)
        return {
            "reference": cross_entropy(logits[0], problem.labels[known], label_smoothing=config.label_smoothing),
            "query": cross_entropy(logits[1], posterior[asked]),
        }

    schedule = training.Schedule(config.steps, config.learning_rate, config.weight_decay)
    curves = training.train(network, losses, schedule, runtime)
    with torch.no_grad():
        context = network.settle(graph.landmarks, graph.sizes)
        model.from_landmarks = context.landmarks[:, : len(query.sizes)].contiguous()
        model.from_genes, model.gene_embedding = context.genes, context.embedding
        model.landmark_fits = group_means(mixture(problem.query.counts), query.groups, len(query.sizes))
        parts = [network(graph.cells.take(rows), context) for rows in torch.arange(n, len(graph.groups)).split(512)]
    scores = Scores(torch.cat([p[0] for p in parts]).softmax(dim=1), torch.cat([p[1] for p in parts]))
    return Trained(model.eval(), scores, context.embedding, {"training": curves})

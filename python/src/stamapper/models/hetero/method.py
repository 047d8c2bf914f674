"""Training STAMapper."""

from typing import Any

import torch
from torch import Tensor

from stamapper.features.normalise import softmax
from stamapper.features.problem import Problem
from stamapper.models import training
from stamapper.models.hetero import references
from stamapper.models.hetero.checkpoints import Checkpoints
from stamapper.models.hetero.classifier import Stamapper
from stamapper.models.hetero.config import StamapperConfig
from stamapper.models.hetero.ensemble import fit_ensemble
from stamapper.models.hetero.graph import Graph, build_graph, join
from stamapper.models.hetero.mixture import Mixture, fit_mixture, type_profiles
from stamapper.models.hetero.network import Context, Network, Nodes
from stamapper.models.hetero.objective import Objective
from stamapper.models.protocol import Scores, Trained
from stamapper.runtime import Runtime


def restore(blueprint: dict[str, Any]) -> Stamapper:
    return Stamapper(**blueprint)


def graphs(problem: Problem, config: StamapperConfig) -> tuple[Graph, Graph, Mixture]:
    """The query's graph, the reference's, and the count model, whose composition the reference is z-scored under."""
    query = build_graph(problem.query.counts, problem.query.weights, problem, config)
    counts, labels = references.pooled_counts(problem), problem.labels
    mixture = fit_mixture(query, problem.query.weights, type_profiles(counts, labels), references.composition(problem))
    weights = (
        (mixture.composition / torch.bincount(labels))[labels] if config.composition else problem.reference.weights
    )
    return query, build_graph(counts, weights, problem, config, labels if config.filter_edges else None), mixture


def new_network(nodes: Nodes, n_types: int, config: StamapperConfig) -> Network:
    return Network(
        n_inputs=nodes.features.shape[1],
        n_types=n_types,
        width=config.width,
        heads=config.heads,
        drop=config.dropout,
        attention_drop=config.attention_dropout,
        direct=config.direct,
        edges=list(config.edges),
    ).to(nodes.features.device)


def run(network: Network, nodes: Nodes, context: Context) -> tuple[Tensor, Tensor]:
    """Logits and embeddings of many cells, a few at a time."""
    step = max((1 << 18) // nodes.expressed.shape[1], 64)
    parts = [network(Nodes(*part), context) for part in zip(*(field.split(step) for field in nodes), strict=True)]
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])


def train(problem: Problem, config: StamapperConfig, runtime: Runtime) -> Trained:
    query, reference, mixture = graphs(problem, config)
    landmarks, known = join(query, reference)
    network = new_network(known, problem.n_types, config)
    type_weights = references.composition(problem).sqrt() / torch.bincount(problem.labels)
    objective = Objective(network, known, landmarks, problem.labels, type_weights, config)

    def calls() -> Tensor:
        return run(network, query.cells.nodes, network.settle(landmarks))[0].argmax(dim=1)

    checkpoints = None
    if config.checkpoints_from is not None:
        checkpoints = Checkpoints(network, calls, query.cells.components, config.checkpoints_from, runtime.seed)
    fast = config.optimiser == "adamw_one_cycle"
    schedule = training.Schedule(config.steps, config.learning_rate, config.weight_decay, fast, fast)
    curves = training.train(network, objective, schedule, runtime, after=checkpoints.consider if checkpoints else None)
    if checkpoints:
        checkpoints.restore()

    with torch.no_grad():
        context = network.settle(landmarks)
        ensemble = None
        if config.adapts:
            ensemble = fit_ensemble(
                problem, query, reference, run(network, query.cells.nodes, context)[0], mixture, config
            )
        logits, embedding = run(network, known, context)
        genes = context.embedding.new_zeros(len(query.space.genes), config.width)
        genes[query.space.genes > 0] = context.embedding
    for_query = context._replace(landmarks=context.landmarks[:, : len(query.space.points)])
    model = Stamapper.of(query.space, network, for_query, ensemble)
    return Trained(model, Scores(softmax(logits).contiguous(), embedding), genes, {"training": curves})

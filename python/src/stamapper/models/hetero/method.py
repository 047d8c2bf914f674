"""Training STAMapper."""

from typing import Any

import torch
from torch import Tensor

from stamapper.features.problem import Problem
from stamapper.models import training
from stamapper.models.hetero import references
from stamapper.models.hetero.calibration import agreement, temperature_for
from stamapper.models.hetero.checkpoints import Checkpoints
from stamapper.models.hetero.classifier import Stamapper
from stamapper.models.hetero.config import StamapperConfig
from stamapper.models.hetero.graph import Graph, build_graph, joined
from stamapper.models.hetero.guide import Guide, fit_guide, floored
from stamapper.models.hetero.mixture import fit_mixture, type_profiles
from stamapper.models.hetero.network import Context, Network, Nodes
from stamapper.models.hetero.objective import Objective
from stamapper.models.protocol import Scores, Trained
from stamapper.runtime import Runtime


def restore(blueprint: dict[str, Any]) -> Stamapper:
    return Stamapper(**blueprint)


def graphs(problem: Problem, config: StamapperConfig) -> tuple[Graph, Graph, Guide]:
    """The query's graph, the reference's, and the guide, which is empty if the config has no use for it."""
    query = build_graph(problem.query.counts, problem.query.weights, problem, config)
    counts, labels, weights = references.pooled_counts(problem), problem.labels, problem.reference.weights
    guided = config.self_training or config.guide_weight or config.calibrate
    if guided or config.composition:
        expected = references.composition(problem)
        log_rates, composition = fit_mixture(query, problem.query.weights, type_profiles(counts, labels), expected)
    if config.composition:
        weights = (composition / torch.bincount(labels))[labels]
    reference = build_graph(counts, weights, problem, config, labels)
    return (
        query,
        reference,
        fit_guide(query, reference.cells.scaled, labels, log_rates, composition) if guided else Guide(),
    )


def run(network: Network, nodes: Nodes, context: Context) -> tuple[Tensor, Tensor]:
    """Logits and embeddings of many cells, a few at a time."""
    step = max((1 << 19) // nodes.expressed.shape[1], 64)
    parts = [network(Nodes(*part), context) for part in zip(*(field.split(step) for field in nodes), strict=True)]
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])


def new_model(query: Graph, guide: Guide, n_types: int, config: StamapperConfig) -> Stamapper:
    features, expressed = query.cells.nodes[:2]
    network = {
        "n_inputs": features.shape[1],
        "n_types": n_types,
        "width": config.width,
        "heads": config.heads,
        "drop": config.dropout,
        "attention_drop": config.attention_dropout,
        "direct": config.direct,
        "edges": list(config.edges),
    }
    model = Stamapper(query.space.blueprint, guide.blueprint, network, expressed.shape[1], config.guide_weight)
    model.space, model.guide = query.space, guide
    return model.to(features.device)


def train(problem: Problem, config: StamapperConfig, runtime: Runtime) -> Trained:
    query, reference, guide = graphs(problem, config)
    model, n_landmarks = new_model(query, guide, problem.n_types, config), len(query.space.points)
    network, guided = model.network, guide(query.cells) if guide.blueprint["shapes"] else None
    objective = Objective(
        network,
        cells=joined(query.cells.nodes, reference.cells.nodes, n_landmarks),
        landmarks=joined(query.landmarks, reference.landmarks, n_landmarks),
        sizes=torch.cat([torch.bincount(graph.groups) for graph in (query, reference)]).float(),
        labels=problem.labels,
        type_weights=references.composition(problem).sqrt() / torch.bincount(problem.labels),
        targets=guided.exp() if guided is not None and config.self_training else None,
        config=config,
    )

    def settled() -> Context:
        return network.settle(objective.landmarks, objective.sizes)

    def calls() -> Tensor:
        return run(network, query.cells.nodes, settled())[0].argmax(dim=1)

    checkpoints = None
    if config.checkpoints_from is not None:
        checkpoints = Checkpoints(network, calls, query.cells.components, config.checkpoints_from, runtime.seed)
    schedule = training.Schedule(
        config.steps, config.learning_rate, config.weight_decay, config.one_cycle, config.one_cycle
    )
    curves = training.train(network, objective, schedule, runtime, after=checkpoints.consider if checkpoints else None)
    if checkpoints:
        checkpoints.restore()

    with torch.no_grad():
        context = settled()
        model.from_landmarks = context.landmarks[:, :n_landmarks].contiguous()
        model.from_genes, model.gene_embedding = context.genes, context.embedding
        logits, embedding = (
            part.split([len(problem.query), len(problem.reference)]) for part in run(network, objective.cells, context)
        )
        if guided is not None and config.calibrate:
            accuracy = agreement(guide.read(query.cells), guide.log_prior, problem.query.weights)
            blended = floored(logits[0]).lerp(guided, config.guide_weight)
            model.temperature = temperature_for(blended, problem.query.weights, accuracy)
        genes = context.embedding.new_zeros(len(query.space.genes), config.width)
        genes[query.space.genes > 0] = context.embedding
    return Trained(model.eval(), Scores(logits[1].softmax(dim=1), embedding[1]), genes, {"training": curves})

"""scBOL from a problem to a trained classifier."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from stamapper.errors import InputError
from stamapper.features.normalise import median_total, shares, softmax
from stamapper.features.problem import Problem
from stamapper.models.protocol import KNOWN, Scores, Trained
from stamapper.models.scbol.clusters import Clustering, fine_clusters, on_one_platform
from stamapper.models.scbol.config import ScbolConfig
from stamapper.models.scbol.evidence import Evidence, weigh
from stamapper.models.scbol.learning import Learner
from stamapper.models.scbol.matching import UNMATCHED
from stamapper.models.scbol.network import ScbolClassifier
from stamapper.models.scbol.number import by_anchors, by_cells, by_evidence
from stamapper.models.scbol.scaling import Scaling, matched_scalings, pooled_scalings
from stamapper.models.scbol.sides import Side, make_side
from stamapper.runtime import Runtime

TEMPERATURES = [0.05 * 1.1**step for step in range(25)]
BALANCE = 0.5  # across platforms the reference's mix of types says little of the query's


def restore(blueprint: dict[str, Any]) -> ScbolClassifier:
    return ScbolClassifier(**blueprint)


def choose_encoder(problem: Problem, config: ScbolConfig) -> tuple[str, str]:
    """The encoder, and why."""
    samples = {"reference": problem.reference, "query": problem.query}
    lacking = " and the ".join(name for name, sample in samples.items() if sample.around is None)
    if config.encoder == "graph" and problem.query.around is None:
        raise InputError(
            'encoder="graph" needs coordinates in the query\'s obsm["spatial"]. Add them, or use encoder="autoencoder".'
        )
    if config.encoder != "auto":
        return config.encoder, "set in the config"
    return ("autoencoder", f"no coordinates in the {lacking}") if lacking else ("graph", "both sides have coordinates")


def make_sides(
    problem: Problem, total: float | None, scalings: tuple[Scaling, Scaling], graph: bool, balance: float
) -> tuple[Side, Side]:
    """A reference type's share of the batches is its true share to the power of `balance`."""
    labels, weights = problem.labels, problem.query.weights
    chances = (labels.bincount(problem.reference.weights) ** balance / labels.bincount())[labels]
    return (
        make_side(problem.reference, total, scalings[0], graph, problem.origin + 1, chances),
        make_side(problem.query, total, scalings[1], graph, labels.new_zeros(len(weights)), weights**balance),
    )


def novel_table(evidence: Evidence, clusters: Tensor, groups: Tensor, weights: Tensor) -> pd.DataFrame:
    """Each novel group's evidence: the mean of that on its cells' fine `clusters`. `groups` are the final calls."""
    novel = groups != KNOWN
    members = weights.new_zeros(int(groups.max()) + 1, len(evidence.nearest))
    members.index_put_((groups[novel], clusters[novel]), weights[novel], accumulate=True)
    mix = shares(members)
    similarity, nearest = (mix @ evidence.similarity).max(dim=1)
    columns = {
        "group": torch.arange(len(mix)),
        "share": members.sum(dim=1) / weights.sum(),
        "nearest": nearest,
        "similarity": similarity,
        "type_markers_kept": mix @ evidence.kept,
        "own_markers_explained": mix @ evidence.explained,
        "claimed": mix @ evidence.claimed,
        "contact": mix @ evidence.contact,
        "log_odds": mix @ evidence.novelty,
    }
    return pd.DataFrame({name: values.cpu().numpy() for name, values in columns.items()})


def smoothed(votes: Tensor, clustering: Clustering, evidence: Evidence) -> Tensor:
    """Across platforms a cell's own vote is noisy, so its neighbours in expression and its cluster get a larger say."""
    of_clusters = softmax(10 * evidence.similarity)[clustering.clusters]
    return votes + 3 * votes[clustering.similar].mean(dim=1) + 2 * of_clusters


def calibrate(similarity: Tensor, index: Tensor, weights: Tensor) -> float:
    """The temperature at which cells are, on average, as confident as their neighbours agree with their calls.

    Training on its own calls leaves a network sure of everything, and the query has no labels to correct that with.
    """
    calls = similarity.argmax(dim=1)
    agreed = weights @ (calls[index] == calls[:, None]).float().mean(dim=1)
    gaps = [(weights @ softmax(similarity / value).amax(dim=1) - agreed).abs() for value in TEMPERATURES]
    return TEMPERATURES[int(torch.stack(gaps).argmin())]


def freeze(learner: Learner, query: Tensor, weights: Tensor, index: Tensor, **blueprint: Any) -> ScbolClassifier:
    """Unmatched query prototypes that won any cells become the novel groups, the largest first."""
    types, centres = (prototypes.detach() for prototypes in learner.prototypes())
    clusters = (query @ centres.T).argmax(dim=1)
    unmatched = learner.matches == UNMATCHED
    sizes = clusters.bincount(weights, minlength=len(centres)) * unmatched
    classifier = ScbolClassifier(
        n_types=len(types),
        n_clusters=len(centres),
        n_novel=int((sizes > 0).sum()),
        hidden=list(learner.hidden),
        width=query.shape[1],
        temperature=calibrate(query @ types.T, index, weights * ~unmatched[clusters]),
        **blueprint,
    ).to(query.device)
    classifier.encoder, classifier.prototypes = learner.encoder, learner.prototypes
    classifier.groups = torch.where(sizes > 0, sizes.argsort(descending=True, stable=True).argsort(), KNOWN)
    return classifier.eval().requires_grad_(False)


def train(problem: Problem, config: ScbolConfig, runtime: Runtime) -> Trained:
    if config.n_types and config.n_types > len(problem.query):
        raise InputError(
            f"n_types={config.n_types} is more than the {len(problem.query)} query cells trained on. "
            "Give a smaller number, or none to have it estimated."
        )
    encoder, reason = choose_encoder(problem, config)
    runtime.say(f"scBOL's encoder: {encoder} ({reason}).")
    graph, labels = encoder == "graph", problem.labels
    total = median_total(problem.query.counts) if problem.counted else None
    clustering = fine_clusters(problem, config.n_types or 1, runtime.seed)
    same_platform = on_one_platform(problem, total)
    evidence = weigh(problem, total, clustering, same_platform)
    partition = by_evidence(clustering.clusters, evidence, config.n_types) if config.discovery == "evidence" else None

    if partition is None or same_platform:
        scalings, balance = pooled_scalings(problem, total), 1.0
    else:
        scalings, balance = matched_scalings(problem, total, partition.clusters, partition.matches), BALANCE
    reference, query = make_sides(problem, total, scalings, graph, balance)
    learner = Learner(reference, labels, query, problem.counted, config)
    learner.pretrain(runtime)
    if partition is None:
        partition = by_anchors(*learner.embed(), labels, config.n_types)
    elif config.pretraining_epochs:
        votes = learner.votes() if same_platform else smoothed(learner.votes(), clustering, evidence)
        partition = by_cells(partition, votes, add_types=config.n_types is None)
    learner.learn(partition, runtime)

    (of_reference, of_query), weights = learner.embed(), problem.query.weights
    shape = {"n_genes": query.counts.shape[1], "spatial_neighbours": config.neighbours if graph else 0}
    classifier = freeze(learner, of_query, weights, clustering.similar, total=total, **shape)
    classifier.centre, classifier.spread = scalings[1]
    novel = novel_table(evidence, clustering.clusters, classifier.groups[classifier.clusters(of_query)], weights)
    return Trained(
        classifier,
        Scores(classifier.scores(of_reference).probabilities, of_reference),
        tables={"training": learner.curves, "consensus": partition.curve, "novel": novel},
        notes={
            "encoder": encoder,
            "encoder_reason": reason,
            "same_platform": same_platform,
            "n_types": len(partition.matches),
            "n_types_estimated": config.n_types is None,
        },
    )

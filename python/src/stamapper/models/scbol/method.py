"""scBOL from a problem to a trained classifier."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from stamapper.errors import InputError
from stamapper.features.normalise import median_total
from stamapper.features.problem import Problem
from stamapper.models.protocol import KNOWN, Scores, Trained
from stamapper.models.scbol.config import ScbolConfig
from stamapper.models.scbol.evidence import Witness, fine_clusters
from stamapper.models.scbol.learning import Learner
from stamapper.models.scbol.matching import UNMATCHED
from stamapper.models.scbol.network import ScbolClassifier
from stamapper.models.scbol.number import by_anchors, by_cells, by_evidence
from stamapper.models.scbol.sides import make_side, matched_scaling, pooled_scaling
from stamapper.runtime import Runtime

SAME_PLATFORM = 0.47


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


def novel_table(witness: Witness, groups: Tensor, clusters: Tensor, index: Tensor) -> pd.DataFrame:
    """The evidence on each novel group, as finally called."""
    n_novel = int(groups.max()) + 1
    final = torch.where(groups == KNOWN, n_novel + clusters, groups).unique(return_inverse=True)[1]
    evidence, weights = witness.weigh(final, index), witness.problem.query.weights
    columns = {
        "group": torch.arange(n_novel),
        "share": final.bincount(weights) / weights.sum(),
        "nearest": evidence.nearest,
        "similarity": evidence.similarity,
        "type_markers_kept": evidence.kept,
        "own_markers_explained": evidence.explained,
        "contact": evidence.contact,
    }
    return pd.DataFrame({name: values[:n_novel].cpu().numpy() for name, values in columns.items()})


def train(problem: Problem, config: ScbolConfig, runtime: Runtime) -> Trained:
    if config.n_types and config.n_types > len(problem.query):
        raise InputError(
            f"n_types={config.n_types} is more than the {len(problem.query)} query cells trained on. "
            "Give a smaller number, or none to have it estimated."
        )
    encoder, reason = choose_encoder(problem, config)
    runtime.say(f"scBOL's encoder: {encoder} ({reason}).")
    graph, labels, published = encoder == "graph", problem.labels, config.discovery == "paper"
    witness, (fine, index) = Witness(problem), fine_clusters(problem, config.n_types or 1, runtime.seed)
    follow = False
    totals: tuple[float | None, float | None] = None, None
    if problem.counted:
        totals = median_total(problem.reference.counts), median_total(problem.query.counts)
        totals = totals[1], totals[1]

    if published:
        scalings = pooled_scaling(problem, totals)
    else:
        evidence = witness.weigh(fine, index)
        partition, follow = by_evidence(fine, evidence, config.n_types), evidence.shift < SAME_PLATFORM
        scalings = matched_scaling(problem, totals, partition.matches[partition.clusters])
        if follow:
            scalings = pooled_scaling(problem, totals)
    ones = torch.ones_like(problem.query.weights)
    chances = (labels.bincount(problem.reference.weights) ** (1 if follow else 0.5) / labels.bincount())[labels]
    reference = make_side(problem.reference, totals[0], scalings[0], graph, problem.origin + 1, chances)
    query = make_side(problem.query, totals[1], scalings[1], graph, torch.zeros_like(index[:, 0]), ones)

    learner = Learner(reference, labels, query, problem.counted, config)
    before = learner.pretrain(runtime)
    if published:
        of_reference, of_query = learner.embed()
        partition = by_anchors(of_reference, labels, of_query, config.n_types)
    if follow:
        partition = by_cells(partition, learner.embed()[1] @ learner.prototypes()[0].detach().T)
    curves = learner.learn(partition, follow, runtime)
    if len(before):
        curves = pd.concat([before, curves.assign(step=curves["step"] + before["step"].max() + 1)], ignore_index=True)

    of_reference, of_query = learner.embed()
    clusters = (of_query @ learner.prototypes()[1].T).argmax(dim=1)
    sizes = clusters.bincount(problem.query.weights, minlength=len(learner.matches))
    novel = (learner.matches == UNMATCHED) & (sizes > 0)
    groups = torch.where(novel, (sizes * novel).argsort(descending=True, stable=True).argsort(), KNOWN)
    classifier = ScbolClassifier(
        n_genes=len(scalings[1][0]),
        n_types=problem.n_types,
        n_clusters=len(groups),
        n_novel=int(novel.sum()),
        hidden=list(learner.hidden),
        width=config.width,
        spatial_neighbours=config.neighbours if graph else 0,
        total=totals[1],
        temperature=0.1,
    ).to(labels.device)
    classifier.encoder, classifier.prototypes = learner.encoder, learner.prototypes
    classifier.centre, classifier.spread = scalings[1]
    classifier.groups = groups
    classifier.eval().requires_grad_(False)
    tables = {
        "training": curves,
        "consensus": partition.curve,
        "novel": novel_table(witness, groups[clusters], clusters, index),
    }
    notes: dict[str, str | int | float | bool] = {
        "encoder": encoder,
        "encoder_reason": reason,
        "n_types": int((sizes > 0).sum()),
        "n_types_estimated": config.n_types is None,
    }
    return Trained(classifier, Scores(*classifier.scores(of_reference)[:2]), tables=tables, notes=notes)

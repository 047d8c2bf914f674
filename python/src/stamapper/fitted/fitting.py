"""Training a method on samples of the data, and freezing all that was learned."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from stamapper import __version__
from stamapper.analysis.misfit import judge_fit
from stamapper.analysis.mixed import fit_mixed
from stamapper.analysis.modules import fit_modules
from stamapper.analysis.summary import summarise
from stamapper.analysis.unknown import fit_unknown
from stamapper.features.graphs import principal_axes
from stamapper.features.normalise import dense, group_means, median_total
from stamapper.features.problem import Problem, Sample
from stamapper.features.sketch import balanced, pose_problem
from stamapper.fitted.calls import Vocabulary
from stamapper.fitted.pipeline import Fitted
from stamapper.fitted.scorer import EMBEDDING, Numbers, Scorer, chunks, method_named
from stamapper.inputs.cells import Cells
from stamapper.inputs.genes import Columns, GeneMatch
from stamapper.inputs.labels import Labels
from stamapper.models.protocol import Classifier, Frozen, Scores, Trained
from stamapper.runtime import Runtime

SHOWN = 5000  # reference cells whose embeddings are kept
FEWEST_COUNTS, FEWEST_SHARE = 5.0, 0.05  # a cell is `low_counts` below both, the second of the median cell


def context_of(classifier: Classifier, sample: Sample) -> Tensor | None:
    """The mean message of each sampled cell's spatial neighbours."""
    if not classifier.spatial_neighbours or sample.around is None:
        return None
    tissue, device = sample.around.counts, sample.counts.device
    messages = torch.cat([classifier.message(dense(tissue[rows], device)) for rows in chunks(*tissue.shape)])
    return messages[torch.from_numpy(sample.around.index[:, : classifier.spatial_neighbours]).to(device)].mean(dim=1)


def in_chunks(step: Any, counts: Tensor, context: Tensor | None) -> list[Any]:
    return [step(counts[rows], None if context is None else context[rows]) for rows in chunks(*counts.shape)]


def fewest_counts(problem: Problem) -> float | None:
    counts = problem.query.counts
    if problem.counted:
        return min(FEWEST_COUNTS, FEWEST_SHARE * median_total(counts))
    return None if torch.equal(counts, counts.sign()) else 0.0


def freeze(
    problem: Problem, trained: Trained, scores: Scores, method: str, parts: dict[str, Frozen], fits: bool
) -> Scorer:
    counts, weights = problem.query.counts, problem.query.weights
    scorer = Scorer(
        method,
        {name: part.blueprint for name, part in parts.items()},
        [problem.n_types, scores.embedding.shape[1]],
        fewest_counts(problem),
        fits,
    ).to(counts.device)
    for name, part in parts.items():
        scorer.get_submodule(name).load_state_dict(part.state_dict())
    scorer.composition = weights @ scores.probabilities / weights.sum()
    both = torch.cat([scores.embedding, trained.reference.embedding])
    axes = principal_axes(both, EMBEDDING)
    scorer.axes = pad(axes, (0, EMBEDDING - axes.shape[1]))
    scorer.centre = both.mean(dim=0) @ scorer.axes
    return scorer.eval().requires_grad_(False)


def named_novel(table: pd.DataFrame, vocabulary: Vocabulary) -> pd.DataFrame:
    names = {"group": vocabulary.novel, "nearest": vocabulary.types}
    named = {column: np.array(words, dtype=object)[table[column].to_numpy(int)] for column, words in names.items()}
    return table.assign(**named).rename(columns={"group": "name"})


def fit_pipeline(
    query: Cells, references: list[Cells], genes: GeneMatch, labels: Labels, config: Any, runtime: Runtime
) -> tuple[Fitted, Columns]:
    """The frozen pipeline, and where its genes are in the query."""
    problem, used, kept = pose_problem(
        query,
        references,
        genes,
        labels,
        runtime,
        n_variable=config.variable_genes,
        n_markers=config.marker_genes,
        n_neighbours=config.spatial_neighbours,
    )
    if left_out := [name for number, name in enumerate(labels.types) if number not in kept]:
        runtime.say(f"Left out, having no counts on the shared genes: {', '.join(left_out)}.")
    with torch.enable_grad():
        trained = method_named(config.method).train(problem, config, runtime)
    classifier, counts = trained.classifier.eval(), problem.query.counts
    hierarchy = labels.hierarchy.iloc[kept].reset_index(drop=True)
    novel = [f"{labels.novel_prefix}{number + 1}" for number in range(classifier.n_novel)]
    vocabulary = Vocabulary({str(key): list(hierarchy[key]) for key in hierarchy}, labels.unknown, novel)
    types, names = vocabulary.types, [genes.names[gene] for gene in used]

    context = context_of(classifier, problem.query)
    fields = zip(*in_chunks(classifier, counts, context), strict=True)
    scores = Scores(*(torch.cat(parts) if parts[0] is not None else None for parts in fields))  # type: ignore[arg-type]
    modules = fit_modules(problem, trained, scores, runtime.seed)
    parts: dict[str, Frozen] = {"classifier": classifier, "mixed": fit_mixed(problem, scores), "gene_modules": modules}
    tables = dict(trained.tables)
    rule = getattr(config, "unknown", None)  # scBOL finds its own groups
    if rule in ("auto", "paper"):
        parts["unknown"], found = fit_unknown(
            problem, trained, scores, rule, config.unknown_threshold, types, config.low_confidence_types
        )
        tables |= found
    fit = judge_fit(problem)
    scorer = freeze(problem, trained, scores, config.method, parts, bool(fit.fits) or rule == "none")

    numbers = Numbers(*(part.cpu().numpy() for part in scorer.derive(counts, scores)))
    tables |= summarise(problem, modules, scores, np.asarray(vocabulary.name(numbers)["label"]), types, names)
    if "novel" in tables:
        tables["novel"] = named_novel(tables["novel"], vocabulary)
    sizes = sum(np.bincount(codes[codes >= 0], minlength=len(labels.types)) for codes in labels.codes)
    levels = hierarchy.iloc[:, :-1].rename(columns=lambda key: f"level_{key.replace('/', '_')}")
    tables["reference_types"] = pd.DataFrame({"type": types, "cells": np.asarray(sizes)[kept]}).join(levels)
    attention = counts.new_zeros(0, len(used))
    if classifier.attends:
        weights = torch.cat(in_chunks(classifier.attention, counts, context))
        attention = group_means(weights, scores.probabilities.argmax(dim=1), len(types))
    codes = problem.labels.cpu().numpy()
    shown = balanced(codes, SHOWN, np.random.default_rng(runtime.seed))[0]
    words = {"types": types, "genes": names, "unmatched": genes.unmatched, "absent": [], "label_key": list(hierarchy)}
    info = {
        "version": __version__,
        "method": config.method,
        "seed": runtime.seed,
        "device": str(runtime.device),
        "settings": json.dumps(asdict(config)),
        "matrix": query.matrix,
        "reference_matrix": "; ".join(dict.fromkeys(cells.matrix for cells in references)),
        "n_matched": genes.query.width,
        "n_query_genes": len(query.var),
        "fits": bool(fit.fits),
        "fit_score": float(fit.score),
        "verdict": fit.verdict,
        **trained.notes,
        **{name: np.array(values, dtype=object) for name, values in words.items()},
        "reference_embedding": scorer.reduce(trained.reference.embedding[shown]).cpu().numpy(),
        "reference_labels": np.array(types, dtype=object)[codes[shown]],
        "gene_embedding": modules.gene_embedding.cpu().numpy(),
        "tables": tables,
    }
    aliases = [genes.aliases[gene] for gene in used]
    fitted = Fitted(scorer, vocabulary, aliases, query.counted, attention.T.contiguous().cpu().numpy(), info)
    return fitted, genes.query.take(used)

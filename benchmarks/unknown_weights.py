#!/usr/bin/env python3
"""Fit the weights of the rule for unknown cells and of the test of fit, and score them on tissues left out of the fit.

The weights that it prints are those in analysis/unknown_evidence.py and analysis/misfit.py.
"""

from collections.abc import Iterator
from itertools import product

import anndata as ad
import numpy as np
import pandas as pd
import torch
from scipy.special import expit

import cases
from stamapper import InputError, StamapperConfig
from stamapper.analysis.misfit import CELLS, Agreement, agreement
from stamapper.analysis.unknown_clusters import Profiles, cluster, reference_views
from stamapper.analysis.unknown_evidence import Evidence, weigh
from stamapper.api import Inputs
from stamapper.features.normalise import dense
from stamapper.features.sketch import QUERY_CELLS, pose_problem
from stamapper.inputs.genes import match_genes
from stamapper.runtime import Runtime

TISSUES = {
    "hypothalamus": "hypothalamus",
    "mop|visp|ssp": "cortex",
    "_ob_": "olfactory bulb",
    "gut|ileum": "gut",
    "breast|tnbc": "breast",
    "embryo": "embryo",
    "baron|seger": "pancreas",
    "kang|pbmc": "blood",
}
BRAIN = {"hypothalamus", "cortex", "olfactory bulb"}
FEWEST_GENES = 16  # of a pair of tissues; with fewer, no pair can be judged
HIDDEN = 0.04  # the odds that a withheld type shows no sign at all, as one cortical layer among the others


def tissue(file: str) -> str:
    return next(name for words, name in TISSUES.items() if any(word in file for word in words.split("|")))


def mismatches() -> Iterator[tuple[str, ad.AnnData, ad.AnnData]]:
    """Each case's reference with each query of another organ that shares enough of its genes."""
    sides: dict[str, dict[str, ad.AnnData]] = {"reference": {}, "query": {}}
    for name, spec in cases.specs().items():
        if "withheld" not in spec and "mibi" not in name:
            case = cases.load(name)
            for side, found in sides.items():
                found.setdefault(spec[side]["file"].removesuffix(".h5ad"), getattr(case, side))
    for (of, reference), (to, query) in product(sides["reference"].items(), sides["query"].items()):
        tissues = {tissue(of), tissue(to)}
        if len(tissues) > 1 and not tissues <= BRAIN:
            try:
                shared = match_genes(query.var, [reference.var], None).names
            except InputError:
                continue
            if len(shared) >= FEWEST_GENES:
                yield f"{of} > {to}", query[:: 1 + len(query) // CELLS].copy(), reference


def pose(query: ad.AnnData, reference: ad.AnnData) -> tuple[torch.Tensor, Profiles, np.ndarray]:
    """The query's counts, and the reference's profiles and types, on the genes that `annotate` would use."""
    inputs, config = Inputs.open(query, reference, "cell_type", None, None, None, None), StamapperConfig()
    genes = inputs.match()
    sizes = {"n_variable": config.variable_genes, "n_markers": config.marker_genes, "n_neighbours": 0}
    problem, used, kept = pose_problem(inputs.query, inputs.references, genes, inputs.labels, Runtime(), **sizes)
    counts = dense(inputs.query.read(slice(0, len(query)), genes.query.take(used)))
    return counts, reference_views(problem)[0], np.array(inputs.labels.types)[kept]


def queries(counts: torch.Tensor, truth: np.ndarray, common: list[str], rng: np.random.Generator) -> Iterator[tuple]:
    """The query and altered copies of it, each with its kind and its truth."""
    yield from [("whole", counts, truth)] * 2
    rows = rng.choice(len(counts), 1500, replace=False) if len(counts) > 5000 else rng.choice(len(counts), 8000)
    yield "resized", counts[rows], truth[rows]
    if counts.max() > 1:
        yield "thinned", torch.binomial(counts.round(), torch.full_like(counts, 0.2)), truth
    for size in (1, 1, 2, 2, 3, 3):
        kept = np.isin(truth, rng.choice(common[:6], size, replace=False))
        yield "cut", counts[kept], truth[kept]


def trials(name: str, rng: np.random.Generator) -> Iterator[dict]:
    """A case as it is, altered, and with types withheld."""
    case, spec = cases.load(name), cases.specs()[name]
    rows = np.sort(rng.permutation(len(case.query))[:QUERY_CELLS])
    counts, reference, types = pose(case.query[rows].copy(), case.reference)
    shares = case.truth.value_counts(normalize=True)
    common = [kind for kind in shares.index[shares > 0.015] if kind in types]
    for kind, cells, truth in queries(counts, case.truth.iloc[rows].fillna("").to_numpy(str), common, rng):
        if "withheld" in spec and kind in ("thinned", "cut"):
            continue
        cells, truth = cells[cells.any(dim=1)], truth[cells.any(dim=1).numpy()]
        clustering, few = cluster(cells), cluster(cells[torch.randperm(len(cells))[:CELLS]])
        withheld: list = [[]]
        if kind in ("whole", "resized") and "withheld" not in spec:
            withheld += [[one] for one in common] + [rng.choice(common, 3, replace=False) for _ in range(2)]
            withheld += [np.setdiff1d(types, rng.choice(common[:5], size, replace=False)) for size in (2, 3)]
        if spec["suite"] == "open" and kind == "whole":
            kind = "open"
        for gone in withheld:
            kept = ~np.isin(types, gone)
            yield {
                "case": name,
                "tissue": tissue(spec["query"]["file"]),
                "kind": ("withheld" if kept.sum() > 3 else "few kept") if len(gone) else kind,
                "query": clustering,
                "few": few,
                "reference": Profiles(*(part[kept] for part in reference)),
                "known": np.isin(truth, types[kept]),
                "novel": ~np.isin(truth, [*types[kept], ""]),
            }


def logistic(values: np.ndarray, yes: np.ndarray, no: np.ndarray, hidden: float = 0.0) -> np.ndarray:
    """Weights, then the bias, from the mass that each row has on either outcome."""
    values = np.column_stack([values, np.ones(len(values))])
    weights = np.zeros(values.shape[1])
    for _ in range(30):
        chance = expit(values @ weights)
        shown = yes * chance / (chance + hidden + 1e-12)
        curvature = (values.T * (shown + no) * chance * (1 - chance)) @ values + 0.01 * np.eye(len(weights))
        weights += np.linalg.solve(curvature, values.T @ (shown - (shown + no) * chance) - 0.01 * weights)
    return weights


def fit(table: pd.DataFrame, columns: list[str], hidden: float = 0.0) -> pd.Series:
    """Print the weights, and return each row's log-odds under weights fitted without its tissue."""

    def weights(rows: pd.DataFrame) -> np.ndarray:
        return logistic(rows[columns].to_numpy(), rows["yes"].to_numpy(), rows["no"].to_numpy(), hidden)

    print(dict(zip([*columns, "bias"], weights(table).round(1).tolist(), strict=True)))
    odds = []
    for name, rows in table.groupby("tissue"):
        *slopes, bias = weights(table[table["tissue"] != name])
        odds.append(rows[columns] @ slopes + bias)
    return pd.concat(odds).sort_index()


def evidence_table(found: list[dict]) -> pd.DataFrame:
    """A row for each cluster of each trial, with its share of the trial's known cells and of its novel ones."""
    tables = []
    for number, trial in enumerate(found):
        columns = {name: part.numpy() for name, part in weigh(trial["query"], trial["reference"])[0]._asdict().items()}
        for side in ("known", "novel"):
            cells = np.bincount(trial["query"].groups, trial[side])
            columns[side] = cells / cells.sum() if trial[side].mean() > 0.012 else np.nan
        tables.append(
            pd.DataFrame(columns | {name: trial[name] for name in ("case", "tissue", "kind")} | {"trial": number})
        )
    table = pd.concat(tables, ignore_index=True)
    weight = table["kind"].map({"whole": 4, "open": 4, "resized": 2, "thinned": 2}).fillna(0.5)
    return table.assign(yes=0.35 * weight * table["novel"].fillna(0), no=weight * table["known"].fillna(0))


def agreement_table(found: list[dict]) -> pd.DataFrame:
    """A row for each trial, each trial with its gene names shuffled, and each pair of different tissues."""
    rows = []
    for trial in found:
        query, reference, about = trial["few"], trial["reference"], {key: trial[key] for key in ("case", "tissue")}
        if trial["novel"].mean() < 0.75:
            weight = 0.5 if trial["kind"] in ("withheld", "few kept") else 4
            rows.append(about | agreement(query, reference)._asdict() | {"kind": trial["kind"], "yes": weight})
        if trial["kind"] != "withheld":
            shuffled = reference._replace(shares=reference.shares[:, torch.randperm(reference.shares.shape[1])])
            rows.append(about | agreement(query, shuffled)._asdict() | {"kind": "shuffled", "no": 1})
    for name, query, reference in mismatches():
        counts, types, _ = pose(query, reference)
        scores = agreement(cluster(counts[counts.any(dim=1)]), types)._asdict()
        rows.append(scores | {"case": name, "tissue": tissue(name.split(">")[1]), "kind": "other tissue", "no": 3})
    return pd.DataFrame(rows).fillna({"yes": 0, "no": 0})


def main() -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    found = [trial for name in cases.specs() for trial in trials(name, rng)]

    table = evidence_table(found)
    flagged = table[["known", "novel"]].mul(fit(table, list(Evidence._fields), HIDDEN) > 0, axis=0)
    by_trial = flagged.groupby([table["kind"], table["trial"]]).sum(min_count=1)
    print("Shares of cells flagged:", by_trial.groupby("kind").agg(["mean", "count"]).round(3), sep="\n")

    table = agreement_table(found)
    fits = fit(table, list(Agreement._fields)) >= 0
    print("Pairs that fit:", fits.groupby(table["kind"]).agg(["sum", "count"]), sep="\n")


if __name__ == "__main__":
    main()

"""The rows of the report's tables."""

import json
import platform
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from stamapper.explain.composition import composition
from stamapper.explain.genes import central_genes, top_attention
from stamapper.explain.source import lineages, rows, sizeable, wide
from stamapper.plots import style
from stamapper.result import Result

Rows = list[dict[str, Any]]

MARKERS = 5
MOST_PAIRS = 25
MOST_SEGMENTS = 10_000  # of the composition bars, over all sections
MODULE_GENES = 6
ENRICHED = 1.5  # times the other labels' mean log expression


def labels(result: Result) -> Rows:
    """Each label that a cell got: its size, its markers in both data sets, and the genes attended to."""
    groups = result.column("confidence").groupby(result.column("label").array, observed=True)
    sizes, confidence, kin, novel = groups.size(), groups.median(), lineages(result), style.novel_groups(result)
    datasets = list(style.DATASETS)
    fractions = {dataset: wide(result, "expression", dataset, "gene", "fraction") for dataset in datasets}
    markers = {dataset: _lists(rows(result, "markers", dataset), "group") for dataset in datasets}
    attended = _lists(top_attention(result, MARKERS), "type") if len(result.attention.columns) else {}
    means = sizeable(result, "expression", "query", "gene", "mean")
    enriched = means * (len(means) - 1) > ENRICHED * (means.sum() - means)
    found = []
    for name in style.in_order(sizes.index, result):
        is_type = name in result.probabilities.columns
        genes = markers["reference" if is_type else "query"].get(name, [])[:MARKERS]
        seen = {dataset: table.loc[name, genes] for dataset, table in fractions.items() if name in table.index}
        found.append(
            {
                "name": name,
                "kind": "type" if is_type else "coarse" if name in kin else "novel" if name in novel else "unknown",
                "cells": sizes[name],
                "confidence": confidence[name],
                "markers": {gene: {dataset: shares[gene] for dataset, shares in seen.items()} for gene in genes},
                "weak": _weak(enriched, name, genes) if is_type else None,
                "attention": attended.get(name, []),
                "closest": {} if name in kin else _closest(result, name),
            }
        )
    return found


def _weak(enriched: pd.DataFrame, label: str, markers: list[str]) -> list[str] | None:
    """The markers that do not stand out in the query's cells of a label; None where there is nothing to compare."""
    if not markers or label not in enriched.index or len(enriched) < 2:
        return None
    return [gene for gene in markers if not enriched.loc[label, gene]]


def _lists(table: pd.DataFrame, by: str) -> dict[Any, list[str]]:
    return {name: list(genes) for name, genes in table.groupby(by, observed=True)["gene"]}


def _closest(result: Result, label: str) -> dict[Any, float]:
    shares = result.column("best")[result.column("label") == label].value_counts(normalize=True)
    return shares[shares >= 0.05].head(3).to_dict()


def section_bars(result: Result) -> dict[str, Any]:
    """The composition of as many sections as the page has room for, and the number of sections."""
    table = composition(result)
    table["label"] = table["label"].cat.set_categories(style.in_order(table["label"].unique(), result))
    table = table.sort_values(["section", "label"])
    shown = table[table["section"].isin(table["section"][:MOST_SEGMENTS])]
    bars = {name: part.to_dict("records") for name, part in shown.groupby("section", observed=True)}
    return {"bars": bars, "count": table["section"].nunique()}


def confusable(result: Result) -> dict[str, Any]:
    """The worst pairs of which the query has a member, and the number of such pairs."""
    table, present = result.tables["confusable"], result.column("best").unique()
    table = table[table["first"].isin(present) | table["second"].isin(present)]
    return {"pairs": table.head(MOST_PAIRS).to_dict("records"), "count": len(table)}


def evidence(result: Result) -> Rows:
    """What scBOL measured of each novel group."""
    return result.tables["novel"].to_dict("records") if "novel" in result.tables else []


def modules(result: Result) -> dict[str, Any]:
    """Each module with its most central genes, and its mean score by group in both data sets."""
    groups = style.in_order(result.tables["groups"]["group"], result)
    means = [sizeable(result, "module_means", dataset, "module", "score").reindex(groups) for dataset in style.DATASETS]
    found, central = result.tables["modules"].to_dict("records"), central_genes(result, MODULE_GENES)
    for module in found:
        module["central"] = central[module["module"]]
        scores = np.column_stack([table[module["module"]] for table in means])
        highest = np.nanmax(scores, axis=0).clip(0.25)
        module["scores"] = [
            [
                None if np.isnan(score) else (score, max(score / top, 0))
                for score, top in zip(pair, highest, strict=True)
            ]
            for pair in scores
        ]
    return {"groups": groups, "rows": found}


def settings(result: Result) -> dict[str, Any]:
    return json.loads(result.info["settings"])


def versions() -> dict[str, str]:
    packages = ("stamapper", "torch", "anndata", "numpy", "pandas")
    return {"Python": platform.python_version()} | {package: version(package) for package in packages}

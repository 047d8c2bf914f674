#!/usr/bin/env python3
"""The default method on harder forms of the cases. Each table is the mean over three seeds.

robustness.py thinned [PEER ...]    the query's counts thinned
robustness.py cut                   the query cut to two or three of its types
robustness.py references            two references that each lack a quarter of the types
robustness.py unseen                a saved model on sections that it has not seen
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import cases
import measure
import stamapper
from cases import Case


def accuracy(case: Case, labels: pd.Series) -> float:
    return cases.score(case, labels)["accuracy"]


def called(case: Case, seed: int) -> pd.Series:
    return measure.annotate(case, seed=seed).column("best")


def part(case: Case, rows: np.ndarray) -> Case:
    return replace(case, query=case.query[rows].copy(), truth=case.truth[rows])


def report(rows: list[dict], by: str) -> None:
    table = pd.DataFrame(rows).groupby(by, sort=False).mean(numeric_only=True)
    measure.show(table, mean=True)


def thinned(*peers: str) -> None:
    """One thinning a case and rate, which every tool gets."""
    rows = []
    for name in measure.suite("spatial"):
        whole = cases.load(name)
        for rate in (0.8, 0.6, 0.4, 0.2):
            case = replace(whole, query=whole.query.copy())
            case.query.X = cases.thinned(whole.query.X, rate, np.random.default_rng(0))
            ours = pd.DataFrame(
                measure.scores(case, measure.annotate(case, seed=seed)) for seed in measure.SEEDS
            ).mean()
            row = {"rate": str(rate), "stamapper": ours["accuracy"], "its ECE": ours["ece"]}
            with TemporaryDirectory() as folder:
                cases.write(case, Path(folder))
                for peer in peers:
                    row[peer] = accuracy(case, measure.best(measure.label(peer, Path(folder))[0]))
            rows.append(row)
    report(rows, "rate")


def cut() -> None:
    """The types are drawn among those that the reference has and that have 50 query cells or more."""
    rows = []
    for name in measure.suite("spatial"):
        case = cases.load(name)
        sizes = case.truth[case.truth.isin(case.reference.obs["cell_type"])].value_counts()
        for seed in measure.SEEDS:
            before, rng = called(case, seed), np.random.default_rng(seed)
            for n in (2, 3):
                few = part(case, case.truth.isin(rng.choice(sizes.index[sizes >= 50], n, replace=False)).to_numpy())
                whole, alone = accuracy(few, before), accuracy(few, called(few, seed))
                rows.append({"case": name, "in the whole query": whole, "cut": alone, "drop": whole - alone})
    report(rows, "case")


def references() -> None:
    """Each reference has half of the cells of the types that they share, and all those of a type that it alone has."""
    rows = []
    for name in measure.suite("spatial"):
        case = cases.load(name)
        labels = case.reference.obs["cell_type"]
        for seed in measure.SEEDS:
            rng = np.random.default_rng(seed)
            types, n = rng.permutation(labels.unique().astype(str)), max(labels.nunique() // 4, 1)
            first = (labels.isin(types[:n]) | (rng.random(len(labels)) < 0.5)) & ~labels.isin(types[n : 2 * n])
            two = replace(case, reference=[case.reference[side].copy() for side in (first, ~first)])
            rows.append(
                {"case": name, "whole": accuracy(case, called(case, seed)), "two": accuracy(case, called(two, seed))}
            )
    report(rows, "case")


def unseen() -> None:
    """Fitted on every other section, and scored on the rest."""
    rows = []
    for name in measure.suite("spatial", "sections"):
        case = cases.load(name)
        sections = pd.factorize(case.query.obs.get("section", pd.Series(0, index=case.query.obs_names)))[0]
        if not sections.any():
            continue
        seen, new = part(case, sections % 2 == 0), part(case, sections % 2 == 1)
        for seed in measure.SEEDS:
            with TemporaryDirectory() as folder:
                path = Path(folder, "model.stamapper")
                stamapper.fit(seen.query, seen.reference, label_key="cell_type", seed=seed, progress=False).save(path)
                saved = stamapper.load(path).predict(new.query, inplace=False, progress=False).column("best")
            rows.append(
                {"case": name, "fitted anew": accuracy(new, called(new, seed)), "saved model": accuracy(new, saved)}
            )
    report(rows, "case")


if __name__ == "__main__":
    measure.dispatch(__doc__, thinned, cut, references, unseen)

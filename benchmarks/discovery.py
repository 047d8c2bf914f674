#!/usr/bin/env python3
"""Measure scBOL through `stamapper.annotate`, scored on `stamapper_label`, and print Markdown tables.

discovery.py suites      every case, with the estimated and the true number of types
discovery.py withheld    the `spatial`, `sections` and `scrna` cases, each with two random types withheld
discovery.py ablation    the `open` cases without the neighbour-aware loss, the alignment loss, or both
discovery.py sweeps      the number of novel types, and the share of a dataset that is labelled
discovery.py paper       the published recipe, told the number of types, against the authors' script
discovery.py time        seconds against the default method; --cases takes names or folders from enlarge.py
"""

import argparse
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import cases
import stamapper
from measure import show, suite

SCORES = ["accuracy", "false_novel", "novel", "overall"]
OPTIONS = {"label_key": "cell_type", "inplace": False, "progress": False}
SWEPT = "merfish_hypothalamus"  # its query is split at random into a labelled part and an unlabelled one
SWEPT_CELLS = 6000

load = cache(cases.load)


def withholdable(case: cases.Case) -> list[str]:
    """The reference's types that make up more than 2.5% of the query, the commonest first."""
    shares = case.truth.value_counts(normalize=True)
    return [name for name in shares.index[shares > 0.025] if name in set(case.reference.obs["cell_type"])]


def without(case: cases.Case, types: Iterable[str]) -> cases.Case:
    return cases.Case(case.reference[~case.reference.obs["cell_type"].isin(list(types))].copy(), case.query, case.truth)


def measure(case: cases.Case, seeds: Iterable[int], **options: Any) -> pd.Series:
    """Mean scores over the seeds."""
    rows = []
    for seed in seeds:
        result = stamapper.annotate(case.query, case.reference, method="scbol", seed=seed, **OPTIONS, **options)
        scores = cases.score(case, result.column("label"))
        rows.append({name: scores.get(name, np.nan) for name in SCORES} | {"types found": result.info["n_types"]})
    return pd.DataFrame(rows).mean()


def show_rows(rows: dict[Any, pd.Series], first: str, mean: bool = False) -> None:
    table = pd.DataFrame(rows).T.dropna(axis=1, how="all").infer_objects().rename(index=str)
    show(table.rename_axis(first), mean=mean)


def peer(name: str, method: str, score: str) -> float:
    return pd.read_csv(cases.ROOT / "peers.csv", index_col=["case", "method"])[score].get((name, method), np.nan)


def suites(seeds: range) -> None:
    for names in (suite("open"), suite("spatial", "scrna"), suite("sections")):
        rows = {name: measure(load(name), seeds) for name in names}
        for name, row in rows.items():
            row["true types"] = load(name).truth.nunique()
            row["logistic accuracy"] = peer(name, "logistic", "accuracy")
        show_rows(rows, "case", mean=True)


def withheld(seeds: range) -> None:
    rng, rows = np.random.default_rng(1), {}
    for name in suite("spatial", "sections", "scrna"):
        types = sorted(rng.choice(withholdable(load(name)), 2, replace=False))
        rows[f"{name}: {', '.join(types)}"] = measure(without(load(name), types), seeds)
    show_rows(rows, "case and types withheld", mean=True)


def ablation(seeds: range) -> None:
    configs = {
        "both": {},
        "no neighbour-aware loss": {"neighbour_weight": 0},
        "no alignment loss": {"alignment_weight": 0},
        "neither": {"neighbour_weight": 0, "alignment_weight": 0},
    }
    rows = {
        title: pd.DataFrame([measure(load(name), seeds, config=config) for name in suite("open")])[SCORES].mean()
        for title, config in configs.items()
    }
    show_rows(rows, "losses")


def split(share: float, n_novel: int) -> cases.Case:
    """The paper's intra-data design: `share` of the known types' cells are the reference, and the rest the query."""
    case, rng = load(SWEPT), np.random.default_rng(0)
    truth = case.truth.dropna().sample(SWEPT_CELLS, random_state=0)
    novel = rng.permutation(sorted(set(truth)))[:n_novel]
    labelled = (rng.random(len(truth)) < share) & ~truth.isin(novel)
    reference = case.query[truth.index[labelled]].copy()
    reference.obs["cell_type"] = pd.Categorical(truth[labelled])
    return cases.Case(reference, case.query[truth.index[~labelled]].copy(), truth[~labelled])


def sweeps(seeds: range) -> None:
    show_rows({n: measure(split(0.5, n), seeds) for n in (1, 2, 3, 4, 5, 6)}, "novel types")
    show_rows({share: measure(split(share, 3), seeds) for share in (0.1, 0.3, 0.5, 0.7, 0.9)}, "labelled share")


def paper(seeds: range) -> None:
    name = "open_pbmc_stimulated"
    rows = {
        "paper()": measure(load(name), seeds, config="paper", n_types=load(name).truth.nunique())[SCORES],
        "the authors' script": pd.Series({score: peer(name, "scbol_authors", score) for score in SCORES}),
    }
    show_rows(rows, name)


def timing(names: list[str]) -> None:
    """Of cases, or of folders that enlarge.py wrote."""

    def seconds(name: str, method: str) -> float:
        if name in cases.specs():
            sides = load(name).query, load(name).reference
        else:
            sides = Path(name, "query.h5ad"), Path(name, "reference.h5ad")
        start = time.perf_counter()
        stamapper.annotate(*sides, method=method, **OPTIONS)
        return time.perf_counter() - start

    stamapper.annotate(*stamapper.simulate(200, 200), **OPTIONS)  # pays for the imports
    rows = {name: pd.Series({method: seconds(name, method) for method in ("scbol", "stamapper")}) for name in names}
    for row in rows.values():
        row["ratio"] = row["scbol"] / row["stamapper"]
    show_rows(rows, "seconds")


def main() -> None:
    jobs = {job.__name__: job for job in (suites, withheld, ablation, sweeps, paper)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=[*jobs, "time"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", default=["open_pbmc_stimulated", "sections_mibi_breast"], help="to time")
    given = parser.parse_args()
    if given.job == "time":
        timing(given.cases)
    else:
        jobs[given.job](range(given.seeds))


if __name__ == "__main__":
    main()

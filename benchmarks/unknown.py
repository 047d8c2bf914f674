#!/usr/bin/env python3
"""Unknown cells, references that do not fit, mixed cells and the hierarchy, measured through `annotate`.

unknown.py cases        cells flagged in every case, as the mean and the worst of three seeds
unknown.py ordinary     labels lost on altered pairs that should keep them
unknown.py withheld     cells flagged when each common type in turn is taken out of the reference
unknown.py paper        the paper's rule on withheld astrocytes, by its threshold and by a named type
unknown.py misfit       another tissue, and shuffled gene names
unknown.py mixed        sums of two real cells among the query's own
unknown.py hierarchy    calls that fall back to a class
"""

import sys
from collections.abc import Iterator
from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, vstack
from sklearn.metrics import roc_auc_score

import cases
import stamapper
import unknown_cases as pairs
from cases import Case
from measure import SEEDS, annotate, show
from stamapper.analysis.misfit import FITS_WELL

BRIEF = {"steps": 1}  # neither the unknown rule nor the test of fit reads the classifier
GROWN = 60_000  # more cells than the sketch looks at, so it is as that of a million
CLASSES = {  # model-written
    "merfish_hypothalamus": {
        "Neuron": ["Excitatory", "Inhibitory"],
        "Oligodendrocyte": ["Immature oligodendrocyte", "Mature oligodendrocyte"],
        "Vascular": ["Endothelial", "Fibroblast", "Mural"],
        "Immune": ["Macrophage", "Microglia"],
    },
    "starmap_visual_cortex": {
        "Excitatory": ["L2/3", "L4", "L5", "L6"],
        "Inhibitory": ["Lamp5", "Pvalb", "Sst", "Vip"],
    },
    "xenium_breast": {
        "Epithelial": ["Cancer Epithelial", "Normal Epithelial"],
        "Lymphoid": ["B/plasma", "T/NK"],
        "Stromal": ["Fibroblast", "Perivascular"],
    },
    "scrna_pbmc_stimulated": {
        "B cell": ["B", "B Activated"],
        "Monocyte": ["CD14 Mono", "CD16 Mono"],
        "T or NK": ["CD4 Memory T", "CD4 Naive T", "CD8 T", "T activated", "NK"],
    },
}


def flagged(case: Case, key: str = "cell_type", **options: object) -> dict[str, float]:
    """The shares of cells whose status is `unknown`, and the verdict."""
    result = stamapper.annotate(case.query, case.reference, label_key=key, inplace=False, progress=False, **options)
    unknown, info = (result.column("status") == "unknown").to_numpy(), result.info
    known = case.truth.isin(case.reference.obs["cell_type"]).to_numpy()
    sides = {"known": known, "novel": ~known & case.truth.notna().to_numpy(), "all": np.ones(len(known), bool)}
    found = {side: unknown[cells].mean() if cells.any() else np.nan for side, cells in sides.items()}
    found["false_novel"] = cases.score(case, result.column("label"))["false_novel"] if known.any() else np.nan
    return found | {"refused": not info["fits"], "weak": info["fits"] and info["fit_score"] < FITS_WELL}


def every_case() -> None:
    rows = [
        {"case": name} | flagged(cases.load(name), seed=seed)
        for name in pairs.names("spatial", "scrna", "sections", "open")
        for seed in SEEDS
    ]
    by_case = pd.DataFrame(rows).groupby("case", sort=False)
    columns = [("false_novel", "mean"), ("known", "mean"), ("known", "max"), ("novel", "mean"), ("novel", "min")]
    table = by_case.agg(**{f"{column}, {how}": (column, how) for column, how in [*columns, ("refused", "sum")]})
    show(table)
    print(f"false_novel on spatial and scrna: {table.loc[pairs.names('spatial', 'scrna')].iloc[:, 0].mean():.3f}")


def altered(case: Case, rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    yield from pairs.forms(case)
    yield from pairs.variations(case, rng)
    if case.reference.X.max() > 1:
        values = csr_matrix(case.reference.X, dtype=float)
        logged = values.multiply(1e4 / np.maximum(values.sum(axis=1), 1)).log1p().tocsr()
        yield "log-normalised reference", replace(case, reference=pairs.with_values(case.reference, logged))
    if case.query.n_vars < 400 and case.query.X.max() > 1:
        rows = np.arange(GROWN) % len(case.query)
        query = ad.AnnData(cases.thinned(case.query.X[rows], 0.9, rng), var=case.query.var)
        yield (
            "query grown to 60,000 cells",
            Case(case.reference, query, case.truth.iloc[rows].set_axis(query.obs_names)),
        )


def ordinary() -> None:
    rng, rows = np.random.default_rng(1), []  # other draws than those that the weights were fitted on
    for name in pairs.names("spatial", "scrna", "sections", "simulated"):
        for kind, case in altered(pairs.load(name), rng):
            group = "simulated, all of these" if name.startswith("simulated") else kind
            rows.append({"pairs": group} | flagged(case, pairs.label_key(kind), config=BRIEF))
            if rows[-1]["known"] > 0.15:
                print(f"{name}, {kind}: {rows[-1]}", file=sys.stderr)
    columns = {"runs": ("known", "size"), "refused": ("refused", "sum"), "weak": ("weak", "sum")}
    columns |= {"flagged, mean": ("known", "mean"), "flagged, most": ("known", "max")}
    show(pd.DataFrame(rows).groupby("pairs", sort=False).agg(**columns))


def withheld() -> None:
    rows = []
    for name in [*pairs.names("spatial"), "scrna_pancreas_donors", "scrna_pbmc_studies", "simulated_6_120"]:
        case = pairs.load(name)
        types = set(case.reference.obs["cell_type"])
        case = replace(case, truth=case.truth.where(case.truth.isin(types)))
        for gone in pairs.common_types(case)[:5]:
            found = flagged(pairs.with_types(case, list(types - {gone})), config=BRIEF)
            rows.append({"case": name, "each type": f"{gone} {found['novel']:.2f}"} | found)
    how = {"novel": "mean", "known": "mean", "refused": "sum", "each type": ", ".join}
    show(pd.DataFrame(rows).groupby("case", sort=False).agg(how), 2)


def paper() -> None:
    case, rows = cases.load("open_merfish_astrocytes"), {}
    for name, named in {"threshold 4": [], "Ependymal named": ["Ependymal"]}.items():
        runs = [flagged(case, seed=seed, config={"unknown": "paper", "low_confidence_types": named}) for seed in SEEDS]
        rows[name] = pd.DataFrame(runs)[["novel", "known"]].mean()
    show(pd.DataFrame(rows).T.rename_axis("rule"))


def misfit() -> None:
    rng = np.random.default_rng(1)
    wrong = [("another tissue", name, case) for name, case in pairs.mismatches()]
    for name in pairs.names("spatial", "scrna", "sections", "simulated"):
        wrong.append(("shuffled gene names", name, pairs.shuffled(pairs.load(name), rng)))
    table = pd.DataFrame({"pairs": kind, "pair": name} | flagged(case, config=BRIEF) for kind, name, case in wrong)
    show(table.groupby("pairs").agg(runs=("all", "size"), refused=("refused", "sum"), weak=("weak", "sum")))
    show(table[~table["refused"]].set_index("pair")[["pairs", "weak", "all"]], 2)


def mixed() -> None:
    """A tenth more cells are added: sums of two types, such sums at half the depth, and sums of one type."""
    rng, rows = np.random.default_rng(0), {}
    for name in pairs.names("spatial", "scrna"):
        case = pairs.load(name)
        typed = np.flatnonzero(case.truth.isin(case.reference.obs["cell_type"]))
        counts, truth, n = csr_matrix(case.query.X), case.truth.to_numpy(), len(case.query) // 30
        drawn = rng.choice(typed, (100 * n, 2))
        differ = truth[drawn[:, 0]] != truth[drawn[:, 1]]
        two, halved, one = drawn[differ][:n], drawn[differ][n : 2 * n], drawn[~differ][:n]
        sums = [counts[cells[:, 0]] + counts[cells[:, 1]] for cells in (two, halved, one)]
        query = ad.AnnData(vstack([counts, sums[0], cases.thinned(sums[1], 0.5, rng), sums[2]]), var=case.query.var)
        result = annotate(replace(case, query=query))
        real, *added = np.split(result.column("mixed").to_numpy(), len(case.query) + n * np.arange(3))
        named = np.column_stack([result.column(c).to_numpy(str) for c in ("best", "mixed_with")])[len(real) :][:n]

        def auroc(higher: np.ndarray, lower: np.ndarray) -> float:
            return roc_auc_score(np.repeat([1, 0], [len(higher), len(lower)]), np.concatenate([higher, lower]))

        rows[name] = {
            "AUROC": auroc(added[0], real[typed]),
            "at half the depth": auroc(added[1], real[typed]),
            "against sums of one type": auroc(added[0], added[2]),
            "both types named": (np.sort(named) == np.sort(truth[two].astype(str))).all(axis=1).mean(),
            "sums over 0.5": (added[0] > 0.5).mean(),
            "real cells over 0.5": (real[typed] > 0.5).mean(),
        }
    show(pd.DataFrame(rows).T.rename_axis("case"), 2, mean=True)


def hierarchy() -> None:
    rows = {}
    for name, classes in CLASSES.items():
        case, parent = cases.load(name), {kind: above for above, kinds in classes.items() for kind in kinds}
        case.reference.obs["class"] = case.reference.obs["cell_type"].astype(object).replace(parent)
        result = stamapper.annotate(case.query, case.reference, label_key=["class", "cell_type"], progress=False)
        cells = result.cells[case.truth.isin(case.reference.obs["cell_type"])].astype(object)
        truth = case.truth[cells.index]
        coarse, assigned = (cells["stamapper_status"] == status for status in ("coarse", "assigned"))
        right, class_right = cells["stamapper_best"] == truth, cells["stamapper_level_class"] == truth.replace(parent)
        rows[name] = {
            "coarse calls": coarse.mean(),
            "their subtype is right": right[coarse].mean(),
            "their class is right": class_right[coarse].mean(),
            "other calls are right": right[assigned].mean(),
        }
    show(pd.DataFrame(rows).T.rename_axis("case"), 2)


if __name__ == "__main__":
    others = ordinary, withheld, paper, misfit, mixed, hierarchy
    verbs = {"cases": every_case} | {verb.__name__: verb for verb in others}
    if len(sys.argv) < 2 or not set(sys.argv[1:]) <= set(verbs):
        sys.exit(__doc__)
    for verb in sys.argv[1:]:
        verbs[verb]()

"""The pairs that unknown cells and the test of fit are measured on: the cases, altered, and mismatched."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

import anndata as ad
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

import cases
import stamapper
from cases import Case
from measure import suite
from stamapper.analysis.misfit import FEWEST_GENES
from stamapper.inputs.genes import match_genes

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
RELATED = [{"hypothalamus", "cortex", "olfactory bulb"}, {"breast", "blood"}]  # a tumour holds the blood's types
AS_IT_IS, SWAPPED, FINER = "as it is", "sides swapped", "finer labels"
SIMULATED = [(2, 120), (6, 120), (6, 25), (12, 1000), (20, 60), (60, 300)]  # types and genes
MOST_CELLS = 20_000  # of either side: enough to be sketched as a million would be


def tissue(name: str) -> str:
    """Of a case's query, or of a file."""
    name = cases.specs()[name]["query"]["file"] if name in cases.specs() else name
    return next((found for words, found in TISSUES.items() if any(w in name for w in words.split("|"))), "simulated")


def names(*suites: str) -> list[str]:
    return suite(*suites) + [f"simulated_{types}_{genes}" for types, genes in SIMULATED if "simulated" in suites]


@cache
def load(name: str) -> Case:
    """A case, whose reference also has its study's own labels in `obs["fine"]`."""
    if name.startswith("simulated"):
        n_types, n_genes = map(int, name.split("_")[1:])
        query, reference = stamapper.simulate(3000, max(1500, 50 * n_types), n_genes, n_types)
        return Case(reference, query, query.obs.pop("truth").astype(object))
    case, file = cases.load(name), cases.ROOT / "datasets" / cases.specs()[name]["reference"]["file"]
    labels = ad.read_h5ad(file, backed="r").obs["label_original"]
    case.reference.obs["fine"] = labels.set_axis(labels.index.astype(str)).astype(str)
    return with_query(case, slice(None, None, 1 + len(case.query) // MOST_CELLS))


def with_query(case: Case, rows: np.ndarray | slice) -> Case:
    return Case(case.reference, case.query[rows].copy(), case.truth.iloc[rows])


def with_types(case: Case, types: list[str]) -> Case:
    return replace(case, reference=case.reference[case.reference.obs["cell_type"].isin(types)].copy())


def common_types(case: Case) -> list[str]:
    """The types of both sides that are over 1.5% of the query, commonest first."""
    shares = case.truth.value_counts(normalize=True)
    return [kind for kind in shares.index[shares > 0.015] if kind in set(case.reference.obs["cell_type"])]


def shared_genes(query: ad.AnnData, reference: ad.AnnData) -> np.ndarray:
    """Positions in the query."""
    return match_genes(query.var, [reference.var], None).query.sources


def with_values(data: ad.AnnData, values: csr_matrix) -> ad.AnnData:
    return ad.AnnData(values.astype(np.float32), obs=data.obs, var=data.var)


def markers(case: Case) -> np.ndarray:
    """Positions of the 300 shared genes whose detection differs most between one query type and the rest."""
    genes, typed = shared_genes(case.query, case.reference), case.truth.notna().to_numpy()
    members = pd.get_dummies(case.truth[typed]).to_numpy(float)
    rates = (csr_matrix(case.query.X)[typed][:, genes] > 0).T @ members / (members.sum(axis=0) + 5)
    return genes[np.argsort(rates.mean(axis=1) - rates.max(axis=1), kind="stable")[:300]]


def variations(case: Case, rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    """Ordinary pairs drawn from one, each with the name of its kind."""
    reference, query, common, genes = case.reference, case.query, common_types(case), markers(case)
    for size in (1, 2, 3):
        kept = rng.permutation(common[:6])[:size]
        yield "query of 1 to 3 types", (cut := with_query(case, case.truth.isin(kept).to_numpy()))
        if size > 1:
            yield "both sides of 2 or 3 types", with_types(cut, kept)
    for size in (5, 40, 250):
        yield "query of 5 to 250 cells", with_query(case, np.sort(rng.permutation(len(query))[:size]))
    for size in (20, 35, 50):
        if size < len(genes):
            yield "panel of 20 to 50 genes", replace(case, query=query[:, rng.permutation(genes)[:size]].copy())
    if query.X.max() > 1:
        thinned = csr_matrix(query.X, copy=True)
        thinned.data = rng.binomial(np.rint(thinned.data).astype(int), 0.2)
        yield "counts thinned to 0.2", replace(case, query=with_values(query, thinned))
    few = reference.obs.sample(frac=1, random_state=rng).groupby("cell_type", observed=True).head(10).index
    yield "10 reference cells a type", replace(case, reference=reference[few].copy())


def forms(case: Case) -> Iterator[tuple[str, Case]]:
    """A pair as it is, with its sides swapped, and with the finer labels of the reference's own study."""
    yield AS_IT_IS, case
    labelled = case.query[case.truth.notna().to_numpy()].copy()
    labelled.obs["cell_type"] = pd.Categorical(case.truth.dropna())
    swapped = Case(labelled, case.reference, case.reference.obs["cell_type"].astype(object))
    yield SWAPPED, with_query(swapped, slice(None, None, 1 + len(swapped.query) // MOST_CELLS))
    if "fine" in (obs := case.reference.obs) and obs["fine"].nunique() > obs["cell_type"].nunique():
        yield FINER, case


def label_key(form: str) -> str:
    return "fine" if form == FINER else "cell_type"


def shuffled(case: Case, rng: np.random.Generator) -> Case:
    query = case.query[:, shared_genes(case.query, case.reference)].copy()
    query.var = query.var.iloc[rng.permutation(query.n_vars)]
    return replace(case, query=query)


def mismatches() -> Iterator[tuple[str, Case]]:
    """Each case's reference with 3,000 cells of each query of another organ that shares enough of its genes."""
    sides: dict[str, dict[str, Case]] = {"reference": {}, "query": {}}
    for name, spec in cases.specs().items():
        if "withheld" not in spec and "mibi" not in name:
            for side, found in sides.items():
                found.setdefault(spec[side]["file"].removesuffix(".h5ad"), load(name))
    for (of, first), (to, second) in product(sides["reference"].items(), sides["query"].items()):
        tissues = {tissue(of), tissue(to)}
        if len(tissues) > 1 and not any(tissues <= related for related in RELATED):
            try:
                enough = len(shared_genes(second.query, first.reference)) >= FEWEST_GENES
            except stamapper.InputError:
                continue
            if enough:
                few = with_query(second, slice(None, None, 1 + len(second.query) // 3000))
                yield f"{of} > {to}", replace(few, reference=first.reference)

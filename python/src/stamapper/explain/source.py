"""A result from whatever holds one, and the user's own labels beside it."""

import os
from numbers import Integral
from typing import Any

import anndata as ad
import pandas as pd

from stamapper.errors import InputError, listed
from stamapper.inputs.annotated import quietly
from stamapper.inputs.formats import anndata_at
from stamapper.inputs.stored import existing, opened
from stamapper.result import Result

Annotated = Result | ad.AnnData | str | os.PathLike
SLOTS = ("obs", "var", "obsm", "varm", "uns")
FEWEST_CELLS = 5


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def annotations(data: Annotated) -> Result | ad.AnnData:
    """The object itself, or all that an annotated h5ad or zarr file holds beside its matrices."""
    if isinstance(data, Result | ad.AnnData):
        return data
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"Expected a Result, an annotated AnnData or the path of one, not {type(data).__name__}.")
    if (store := anndata_at(existing(data))) is None:
        raise InputError(f"{data} is not an .h5ad file. Give the one that `stamapper annotate --out` wrote.")
    with opened(store) as root, quietly():
        slots: dict[str, Any] = {slot: ad.io.read_elem(root[slot]) for slot in SLOTS if slot in root}
        return ad.AnnData(**slots)


def as_result(data: Annotated, key: str) -> Result:
    held = annotations(data)
    return held if isinstance(held, Result) else Result.from_anndata(held, key)


def with_labels(data: Annotated, labels: Any, key: str) -> tuple[Result, pd.Series]:
    """The result, and `labels` (a column of obs, a Series by cell name, or a label a cell) as text in its order."""
    held = annotations(data)
    result = as_result(held, key)
    cells = result.cells.index
    if isinstance(labels, str):
        if isinstance(held, Result):
            raise InputError(f"A Result has no column {labels!r}. Pass the labels themselves: query.obs[{labels!r}].")
        if labels not in held.obs:
            raise InputError(f"There is no column {labels!r} in obs, only: {listed(held.obs.columns, 20)}.")
        labels = held.obs[labels]
    elif isinstance(labels, pd.Series) and not labels.index.equals(cells):
        if labels.index.has_duplicates or not cells.isin(labels.index).any():
            raise InputError("The labels are not indexed by distinct cell names. Pass an array in the cells' order.")
        labels = labels.reindex(cells)
    if len(labels) != len(cells):
        raise InputError(f"There are {len(labels):,} labels for {len(cells):,} cells. Give one for each cell.")
    return result, pd.Series(labels).astype(object).convert_dtypes().astype("string").set_axis(cells)


def rows(result: Result, table: str, dataset: str) -> pd.DataFrame:
    """The reference's or the query's part of a summary table."""
    found = result.tables[table]
    found = found[found["dataset"] == dataset].drop(columns="dataset")
    if "gene" in found:
        # A saved model's tables keep the gene names that it was fitted with, which a later query need not use.
        fitted = result.tables["expression"]["gene"][: len(result.genes)]
        found["gene"] = found["gene"].map(dict(zip(fitted, result.genes.index, strict=True)))
    return found


def wide(result: Result, table: str, dataset: str, columns: str, values: str) -> pd.DataFrame:
    """The same as a matrix, with a row for each group."""
    found = rows(result, table, dataset).astype({"group": str, columns: str})
    return found.pivot(index="group", columns=columns, values=values)


def sizeable(result: Result, table: str, dataset: str, columns: str, values: str) -> pd.DataFrame:
    """`wide` without the groups of a few cells, whose means are noise and would set the scale of a figure."""
    cells = rows(result, "groups", dataset).astype({"group": str}).set_index("group")["cells"]
    return wide(result, table, dataset, columns, values).loc[cells.index[cells >= min(FEWEST_CELLS, cells.max())]]


def lineages(result: Result) -> dict[str, list[str]]:
    """The reference types under each name of the hierarchy: the types themselves, then the coarser names."""
    table = result.tables["reference_types"].drop(columns="cells").astype(str)
    members = {name: [name] for name in table["type"]}
    for level in table.columns[::-1]:
        for name, types in table.groupby(level)["type"]:
            members.setdefault(name, list(types))
    return members

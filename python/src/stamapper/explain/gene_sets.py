"""Gene sets, and their enrichment in the modules."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from stamapper.errors import InputError, listed
from stamapper.explain.source import Annotated, as_result, check_count

GeneSets = str | os.PathLike | Mapping[str, Iterable[str]]


def read_gmt(path: str | os.PathLike) -> dict[str, list[str]]:
    """A line is a name, a description and the genes, between tabs. Lines of one name are joined."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read as a GMT file, which is uncompressed UTF-8 text: {error}") from error
    sets: dict[str, list[str]] = {}
    for number, line in enumerate(lines, 1):
        if line.strip():
            name, *fields = (field.strip().strip('"') for field in line.split("\t"))
            if not fields:
                raise InputError(f"Line {number} of {path} has no tabs. GMT is: name, description, genes, with tabs.")
            sets.setdefault(name, []).extend(filter(None, fields[1:]))
    return sets


def membership(gene_sets: GeneSets, genes: pd.Index) -> tuple[pd.Index, csr_array]:
    """The sets' names, and a (sets, genes) matrix of 0 and 1. Case is ignored, so human sets serve for mouse."""
    sets = gene_sets if isinstance(gene_sets, Mapping) else read_gmt(gene_sets)
    given = pd.Series(list(sets.values()), dtype=object).explode().dropna().astype(str)
    wanted = given.str.upper().rename("name").rename_axis("set").reset_index().drop_duplicates()
    hits = wanted.merge(pd.DataFrame({"name": genes.astype(str).str.upper(), "gene": range(len(genes))}))
    if hits.empty:
        raise InputError(
            f"The gene sets hold none of the genes that were used.\n  sets:  {listed(given)}\n"
            f"  genes: {listed(genes)}\nUse sets with the same kind of gene names as the query."
        )
    ones = np.ones(len(hits), dtype=np.int32)
    return pd.Index(list(sets)), csr_array((ones, (hits["set"], hits["gene"])), shape=(len(sets), len(genes)))


def enrich(data: Annotated, gene_sets: GeneSets, *, min_genes: int = 3, key: str = "stamapper") -> pd.DataFrame:
    """Test each gene module for over-representation of each gene set, against the genes that were used.

    Parameters
    ----------
    gene_sets
        A GMT file, or lists of genes by name.
    min_genes
        Sets with fewer genes on the panel are not tested.

    Returns
    -------
    A row for each module and set that overlap, the smallest p-value first: module, gene_set, overlap, module_size,
    set_size (on the panel), fold, p_value (hypergeometric), q_value (Benjamini-Hochberg over all of the module's
    tests) and genes.
    """
    from scipy.stats import false_discovery_control, hypergeom

    check_count("min_genes", min_genes)
    result = as_result(data, key)
    genes = result.genes.index
    names, members = membership(gene_sets, genes)
    tested = np.flatnonzero(members.sum(axis=1) >= min_genes)
    if not len(tested):
        raise InputError(f"No gene set has {min_genes} genes on the panel. Lower min_genes, or use larger sets.")
    names, members = names[tested], members[tested]
    sizes, tables = members.sum(axis=1), []
    for module, positions in result.genes.groupby(f"{result.key}_module", observed=True).indices.items():
        inside, symbols = members[:, positions], genes[positions].to_numpy(object)
        overlap = inside.sum(axis=1)
        # Many sets have the same counts, and each evaluation is slow.
        counts, repeats = np.unique([overlap, sizes], axis=1, return_inverse=True)
        p_value = hypergeom.sf(counts[0] - 1, len(genes), counts[1], len(positions)).clip(0, 1)[repeats]
        table = {
            "module": module,
            "gene_set": names,
            "overlap": overlap,
            "module_size": len(positions),
            "set_size": sizes,
            "fold": overlap * len(genes) / (sizes * len(positions)),
            "p_value": p_value,
            "q_value": false_discovery_control(p_value),
            "genes": [", ".join(symbols[hits]) for hits in np.split(inside.indices, inside.indptr[1:-1])],
        }
        tables.append(pd.DataFrame(table)[overlap > 0])
    return pd.concat(tables).sort_values("p_value", kind="stable", ignore_index=True)

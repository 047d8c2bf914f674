"""A simulated tissue with known cell types, for demos and tests."""

from numbers import Integral

import anndata as ad
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, vstack

from stamapper.errors import InputError

# Neurons lie in layers, glia are scattered, and the types that the reference lacks form patches.
NEURONS = ["L2/3", "L4", "L5", "L6"]
GLIA = ["Astrocyte", "Oligodendrocyte", "Microglia"]
SPILL_OVER = 0.15  # the mean share of a query cell's counts that come from a neighbour
SPACING = 15.0  # micrometres between cells
BLOCK = 2_000_000  # values drawn at once


def simulate(
    n_cells: int = 3000,
    n_reference: int = 1500,
    n_genes: int = 120,
    n_types: int = 6,
    n_novel: int = 0,
    n_sections: int = 2,
    seed: int = 0,
) -> tuple[ad.AnnData, ad.AnnData]:
    """Simulate a spatial query and a dissociated reference.

    The query has fewer counts a cell, its own efficiency for each gene, and counts that spill over from neighbours.

    Parameters
    ----------
    n_cells, n_reference
        Cells in the query and in the reference.
    n_types, n_novel
        Types in both, and further types in the query alone.

    Returns
    -------
    query
        Sparse counts, with ``obs["truth"]``, ``obs["section"]`` and ``obsm["spatial"]``.
    reference
        Sparse counts, with ``obs["cell_type"]`` and the coarser ``obs["class"]``.
    """
    for name, value, least in (
        ("n_types", n_types, 1),
        ("n_novel", n_novel, 0),
        ("n_genes", n_genes, 1),
        ("n_sections", n_sections, 1),
        ("n_cells", n_cells, n_sections),
        ("n_reference", n_reference, n_types),
        ("seed", seed, 0),
    ):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    # The types' profiles come first, so that one seed gives the same biology at any number of cells.
    rng = np.random.default_rng(seed)
    names = _names(n_types, n_novel)
    profiles = _profiles(n_types, n_novel, n_genes, rng)
    measured = profiles * rng.lognormal(0, 0.5, n_genes)
    genes = [f"Gene{number + 1}" for number in range(n_genes)]

    types = rng.permutation(np.arange(n_reference) % n_types)
    labels = {
        "cell_type": pd.Categorical.from_codes(types, names[:n_types]),
        "class": pd.Categorical(np.where(types % 2, "Glia", "Neuron")),
    }
    reference = ad.AnnData(
        _counts(profiles, types, types, 5 * n_genes, rng),
        obs=pd.DataFrame(labels, index=[f"reference_{number}" for number in range(n_reference)]),
        var=pd.DataFrame(index=genes),
    )

    sections = np.arange(n_cells) * n_sections // n_cells
    places = [_section(size, n_types, n_novel, rng) for size in np.bincount(sections).tolist()]
    coordinates, types, neighbours = (np.concatenate(part) for part in zip(*places, strict=True))
    labels = {
        "truth": pd.Categorical.from_codes(types, names),
        "section": pd.Categorical.from_codes(sections, [f"section_{number + 1}" for number in range(n_sections)]),
    }
    query = ad.AnnData(
        _counts(measured, types, neighbours, max(0.8 * n_genes, 30), rng),
        obs=pd.DataFrame(labels, index=[f"cell_{number}" for number in range(n_cells)]),
        var=pd.DataFrame(index=genes),
    )
    query.obsm["spatial"] = coordinates
    return query, reference


def _names(n_types: int, n_novel: int) -> list[str]:
    """Even types are neurons and odd ones are glia."""
    names = []
    for number in range(n_types):
        (known, stem), rank = ((GLIA, "Glia") if number % 2 else (NEURONS, "Neuron")), number // 2
        names.append(known[rank] if rank < len(known) else f"{stem} {rank + 1}")
    return names + [f"Tumour {number + 1}" for number in range(n_novel)]


def _profiles(n_types: int, n_novel: int, n_genes: int, rng: np.random.Generator) -> np.ndarray:
    """(types, genes) expression. Each type has its markers, and each of the two classes has its own."""
    kinds = np.arange(n_types + n_novel)[:, None]
    owner = rng.permutation(n_genes) % (len(kinds) + 3)
    of_class = (kinds < n_types) & (owner == len(kinds) + kinds % 2)
    boost = np.where(owner == kinds, rng.uniform(6, 14, n_genes), np.where(of_class, 5.0, 1.0))
    return rng.lognormal(0, 0.5, n_genes) * boost * rng.lognormal(0, 0.3, boost.shape)


def _section(size: int, n_types: int, n_novel: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """An arc of cortex: each cell's coordinates, its type, and the type of a neighbour."""
    along, depth = rng.random(size), 1 - np.sqrt(rng.uniform(0.2, 1, size))
    angle = np.pi * (0.1 + 0.8 * along)
    radius = (1 - depth) * (1 + 0.05 * np.sin(5 * angle + rng.uniform(0, 2 * np.pi))) * SPACING * np.sqrt(size)
    coordinates = np.column_stack([radius * np.cos(angle), -radius * np.sin(angle)])
    depth /= 1 - np.sqrt(0.2)
    layers, glia = (n_types + 1) // 2, n_types // 2

    def draw() -> np.ndarray:
        types = 2 * np.clip((depth + rng.normal(0, 0.2 / layers, size)) * layers, 0, layers - 1).astype(int)
        if glia:
            types = np.where(rng.random(size) < 0.2 + 0.3 * depth, 2 * rng.integers(glia, size=size) + 1, types)
        for patch in range(n_novel):
            gap = np.hypot((along - (patch + 0.5) / n_novel) * max(n_novel, 3), depth - 0.5)
            types[(gap < 0.36) & (rng.random(size) < 0.85)] = n_types + patch
        return types

    return (coordinates - coordinates.min(axis=0)).astype(np.float32), draw(), draw()


def _counts(
    profiles: np.ndarray, types: np.ndarray, neighbours: np.ndarray, depth: float, rng: np.random.Generator
) -> csr_matrix:
    """Poisson counts, about `depth` a cell, of each cell's profile mixed with a little of its neighbour's."""
    shares = (profiles / profiles.sum(axis=1, keepdims=True)).astype(np.float32)
    blocks, step = [], max(BLOCK // shares.shape[1], 1)
    for start in range(0, len(types), step):
        own, other = shares[types[start : start + step]], shares[neighbours[start : start + step]]
        spill = rng.beta(2, 2 / SPILL_OVER - 2, (len(own), 1)).astype(np.float32)
        totals = depth * rng.lognormal(0, 0.35, (len(own), 1))
        blocks.append(csr_matrix(rng.poisson((own + spill * (other - own)) * totals).astype(np.float32)))
    return vstack(blocks, format="csr")

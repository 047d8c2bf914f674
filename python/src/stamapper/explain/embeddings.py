"""The embeddings of cells and genes as data frames, with UMAP coordinates on request."""

import numpy as np
import pandas as pd

from stamapper.explain.source import Annotated, as_result, check_count

NEIGHBOURS = 15


def joint_embedding(
    data: Annotated, *, umap: bool = False, max_cells: int | None = None, seed: int = 0, key: str = "stamapper"
) -> pd.DataFrame:
    """Reference and query cells in the space that they share.

    The columns are dataset, label, dim_1, dim_2, ... and, with `umap`, umap_1 and umap_2. The reference's rows are
    a sample of its cells, which a result keeps without their names. `max_cells` draws a sample of the query too.
    """
    check_count("seed", seed, 0)
    result = as_result(data, key)
    cells = np.flatnonzero(result.column("status") != "low_counts")
    if max_cells is not None:
        check_count("max_cells", max_cells)
        cells = np.sort(np.random.default_rng(seed).permutation(cells)[:max_cells])
    types = result.info["reference_labels"]
    reference = pd.DataFrame({"dataset": "reference", "label": types}, [f"reference_{n}" for n in range(len(types))])
    query = pd.DataFrame({"dataset": "query", "label": result.column("label").iloc[cells].astype(str)})
    table = pd.concat([reference, query]).astype("category").rename_axis("cell")
    return _with_axes(table, np.vstack([result.info["reference_embedding"], result.embedding[cells]]), umap, seed)


def gene_embedding(data: Annotated, *, umap: bool = False, seed: int = 0, key: str = "stamapper") -> pd.DataFrame:
    """A row for each gene: module, dim_1, dim_2, ... and, with `umap`, umap_1 and umap_2."""
    check_count("seed", seed, 0)
    result = as_result(data, key)
    table = result.genes[f"{result.key}_module"].to_frame("module").rename_axis("gene")
    return _with_axes(table, np.asarray(result.info["gene_embedding"]), umap, seed)


def _with_axes(table: pd.DataFrame, points: np.ndarray, umap: bool, seed: int) -> pd.DataFrame:
    spaces = {"dim": points} | ({"umap": _layout(points, seed)} if umap else {})
    return table.assign(
        **{f"{name}_{number}": axis for name, space in spaces.items() for number, axis in enumerate(space.T, 1)}
    )


def _layout(points: np.ndarray, seed: int) -> np.ndarray:
    if len(points) <= 3:  # too few for UMAP
        return np.pad(points, ((0, 0), (0, 2)))[:, :2]
    from umap import UMAP

    # The spectral start is not repeatable on a graph of several parts, as separate cell types give.
    start = "pca" if points.shape[1] > 1 else "random"
    neighbours = min(NEIGHBOURS, len(points) - 1)
    return UMAP(neighbours, metric="cosine", min_dist=0.4, init=start, random_state=seed, n_jobs=1).fit_transform(
        points
    )

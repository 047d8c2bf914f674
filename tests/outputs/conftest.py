from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from stamapper.result import FORMAT, Result

TYPES = ["=SUM(A1)", "L2/3", 'a "b", c', "β cell"]


@pytest.fixture
def query():
    rng = np.random.default_rng(0)
    counts = sparse.csr_matrix(rng.poisson(1, (50, 8)).astype(np.int32))
    obs = pd.DataFrame({"section": pd.Categorical(np.repeat(["a", "b"], 25)), "area": rng.random(50)})
    obs.index = [f"{number:039}" for number in range(50)]
    data = ad.AnnData(counts, obs=obs, var=pd.DataFrame(index=list("ABCDEFGH")))
    data.obsm["spatial"], data.obsm["X_pca"] = rng.random((50, 2)), rng.random((50, 3))
    data.layers["twice"], data.uns["note"], data.raw = 2 * counts, "kept", data
    return data


@pytest.fixture
def result(query):
    rng, names, genes = np.random.default_rng(1), query.obs_names, pd.Index(list("BCE"))
    probabilities = pd.DataFrame(rng.dirichlet(np.ones(4), 50).astype(np.float32), index=names, columns=TYPES)
    best = probabilities.to_numpy().argmax(axis=1)
    cells = {
        "stamapper_label": pd.Categorical.from_codes(best, [*TYPES, "unknown"]),
        "stamapper_best": pd.Categorical.from_codes(np.r_[-1, best[1:]], TYPES),
        "stamapper_status": pd.Categorical.from_codes(np.zeros(50, int), ["assigned", "unknown"]),
        "stamapper_confidence": np.r_[np.nan, probabilities.max(axis=1)[1:]].astype(np.float32),
    }
    info = {"format": FORMAT, "version": "0", "section_key": "section", "types": np.array(TYPES, dtype=object)}
    info |= {"genes": genes.to_numpy(object), "tables": {"types": pd.DataFrame({"type": TYPES, "cells": range(4)})}}
    return Result(
        cells=pd.DataFrame(cells, index=names),
        probabilities=probabilities,
        embedding=rng.random((50, 32), np.float32),
        modules=pd.DataFrame(rng.normal(size=(50, 2)).astype(np.float32), index=names, columns=["1", "2"]),
        genes=pd.DataFrame({"stamapper_module": pd.Categorical(["1", "2", "1"])}, index=genes),
        attention=pd.DataFrame(rng.random((3, 4), np.float32), index=genes, columns=TYPES),
        info=info,
        sections=query.obs["section"].array,
        coordinates=query.obsm["spatial"],
    )


@pytest.fixture
def blocks(result):
    per_cell = ("cells", "probabilities", "embedding", "modules", "sections", "coordinates")
    cuts = (slice(0, 1), slice(1, 30), slice(30, 50))
    return [replace(result, **{name: getattr(result, name)[rows] for name in per_cell}) for rows in cuts]

import numpy as np
import pytest
from scipy.sparse import issparse
from scipy.spatial import KDTree

from stamapper import InputError, simulate


def test_shapes_and_labels():
    query, reference = simulate(n_cells=900, n_reference=200, n_genes=40, n_types=5, n_novel=2, n_sections=3)
    assert query.shape == (900, 40) and reference.shape == (200, 40)
    assert issparse(query.X) and np.array_equal(query.X.data, query.X.data.round())
    assert set(query.obs["truth"]) - set(reference.obs["cell_type"]) == {"Tumour 1", "Tumour 2"}
    assert "L2/3" in set(reference.obs["cell_type"])
    assert query.obs["section"].value_counts().tolist() == [300] * 3
    assert (reference.obs.groupby("cell_type", observed=True)["class"].nunique() == 1).all()


def test_the_seed_decides():
    first, again, other = (simulate(n_cells=100, seed=seed)[0].X.toarray() for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_neighbours_tend_to_share_a_type():
    query, _ = simulate(n_sections=1)
    types, places = query.obs["truth"].cat.codes.to_numpy(), query.obsm["spatial"]
    by_chance = np.square(np.bincount(types) / len(types)).sum()
    assert (types == types[KDTree(places).query(places, 2)[1][:, 1]]).mean() > 2 * by_chance


@pytest.mark.parametrize("n_types", [1, 2, 50])
def test_every_type_is_in_the_reference(n_types):
    assert simulate(n_cells=10, n_reference=50, n_types=n_types)[1].obs["cell_type"].nunique() == n_types


@pytest.mark.parametrize("bad", [{"n_types": 0}, {"n_cells": 1}, {"n_reference": 3}, {"n_genes": 2.5}, {"seed": -1}])
def test_bad_sizes_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        simulate(**bad)

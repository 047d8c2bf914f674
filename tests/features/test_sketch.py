import numpy as np
import pytest

import stamapper
from stamapper.api import Inputs
from stamapper.features import sketch
from stamapper.runtime import running


@pytest.mark.parametrize("seed", range(10))
def test_a_balanced_draw_takes_small_groups_whole_and_its_weights_undo_that(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(-1, 7), rng.geometric(0.01, 8)))
    sizes, size = np.bincount(groups[groups >= 0]), int(rng.integers(7, 900))
    rows, weights = sketch.balanced(groups, size, rng)
    cap = max(cap for cap in range(1, size + 1) if np.minimum(sizes, cap).sum() <= size)
    assert (np.diff(rows) > 0).all()
    np.testing.assert_array_equal(np.bincount(groups[rows]), np.minimum(sizes, cap))
    np.testing.assert_allclose(np.bincount(groups[rows], weights), sizes)


def test_the_sketch_is_bounded_and_keeps_rare_types_and_small_sections(monkeypatch):
    for name, size in (("QUERY_CELLS", 900), ("CANDIDATES", 20_000), ("REFERENCE_CELLS", 120)):
        monkeypatch.setattr(sketch, name, size)
    query, reference = stamapper.simulate(n_cells=20_000, n_reference=2000, n_genes=60)
    rare = query.obs["truth"] == "Microglia"
    query = query[~rare | (rare.cumsum() <= 150)].copy()
    query.obs["section"] = ["small"] * 2 + ["large"] * (query.n_obs - 2)
    inputs = Inputs.open(query, reference, "cell_type", None, None, None, None)
    with running() as runtime:
        given = inputs.query, inputs.references, inputs.match(), inputs.labels, runtime
        problem = sketch.pose_problem(*given, n_variable=2000, n_markers=50, n_neighbours=0)[0]
    drawn = query.obs.loc[problem.query.names]
    assert len(drawn) <= 901
    assert "small" in set(drawn["section"])
    assert (drawn["truth"] == "Microglia").mean() > 1.5 * 150 / query.n_obs
    assert problem.labels.bincount().tolist() == [20] * 6

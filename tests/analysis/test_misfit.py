import numpy as np
import pytest
import torch

import stamapper
from stamapper.analysis.misfit import FEWEST_CELLS, FEWEST_GENES, Agreement, covariation, judge_fit


def test_covariation_equals_the_product_of_whole_covariances(seeded):
    first, second = torch.randn(5, 9, dtype=torch.float64), torch.randn(3, 9, dtype=torch.float64)
    products = (first.T @ first) * (second.T @ second)
    assert covariation(first, second).item() == pytest.approx((products.sum() - products.trace()).item())


def test_extreme_agreements_give_scores_from_0_to_1():
    assert Agreement(-1000, -1000, -1, 0, 0, 0.2, 0).score() == 0
    assert Agreement(1, 1, 1, 1, 1, 0, 0.5).score() == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n_types", "n_genes"), [(2, 120), (6, 60), (20, 500)])
def test_a_reference_fits_its_own_tissue_and_no_other(pose, simulated, n_types, n_genes, seed):
    query, _, reference, labels = simulated(n_types=n_types, n_genes=n_genes, seed=seed)
    other = simulated(n_genes=n_genes, seed=seed + 10)[0]
    assert judge_fit(pose(query, reference, labels)) == (
        True,
        pytest.approx(1, abs=0.01),
        "The reference fits the query.",
    )
    assert not judge_fit(pose(query[:, torch.randperm(n_genes)], reference, labels)).fits
    assert not judge_fit(pose(other, reference, labels)).fits


@pytest.mark.parametrize("kept", [["L4"], ["L4", "Astrocyte"], ["L2/3", "L5", "Microglia"]])
def test_a_few_types_on_either_side_fit(pose, simulated, kept):
    query, truth, reference, labels = simulated()
    cells, few = np.isin(truth, kept), np.isin(labels, kept)
    assert judge_fit(pose(query[cells], reference, labels)).fits
    assert judge_fit(pose(query, reference[few], labels[few])).fits
    assert judge_fit(pose(query[cells], reference[few], labels[few])).fits


@pytest.mark.parametrize("n_cells", [FEWEST_CELLS, 60, 200])
@pytest.mark.parametrize("n_types", [6, 60])
def test_small_queries_fit(pose, simulated, n_cells, n_types):
    query, _, reference, labels = simulated(n_cells=n_cells, n_types=n_types, n_genes=300, n_reference=1800)
    assert judge_fit(pose(query, reference, labels)).fits


@pytest.mark.parametrize(("n_cells", "n_genes"), [(1, 120), (FEWEST_CELLS - 1, 120), (500, 1), (500, FEWEST_GENES - 1)])
def test_too_little_data_keeps_its_labels_and_says_so(pose, simulated, n_cells, n_genes):
    _, _, reference, labels = simulated(n_genes=n_genes)
    other = simulated(n_genes=n_genes, seed=1)[0][:n_cells]
    fit = judge_fit(pose(other + 0.01, reference + 0.01, labels))
    assert fit.fits
    assert 0 <= fit.score <= 1
    assert "too few cells or shared genes" in fit.verdict


def test_one_fitting_reference_among_several_is_enough(pose, simulated):
    query, _, reference, labels = simulated()
    _, _, other, _ = simulated(seed=1)
    origin = torch.arange(2).repeat_interleave(len(labels))
    assert judge_fit(pose(query, torch.cat([other, reference]), [*labels, *labels], origin)).fits


def test_shuffled_gene_names_give_unknown_cells_and_a_message(load_case):
    case = load_case("merfish_ileum")
    case.query.var_names = np.random.default_rng(0).permutation(case.query.var_names)
    with pytest.warns(UserWarning, match="The reference does not fit the query"):
        result = stamapper.annotate(case.query, case.reference, config={"steps": 1})
    assert (result.column("label") == "unknown").all()
    assert result.column("best").notna().mean() > 0.9
    assert not result.info["fits"]


@pytest.mark.parametrize(
    ("query", "reference"), [("merfish_hypothalamus", "merfish_ileum"), ("merfish_ileum", "scrna_pbmc_studies")]
)
def test_another_tissue_gives_unknown_cells(load_case, query, reference):
    cells = load_case(query).query[::5].copy()
    result = stamapper.annotate(cells, load_case(reference).reference, progress=False, config={"steps": 1})
    assert (result.column("label") == "unknown").all()

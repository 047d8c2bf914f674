from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cosine
from scipy.stats import fisher_exact

import explained
import stamapper
from stamapper import InputError
from stamapper.explain.gene_sets import read_gmt


@pytest.fixture(scope="module")
def result():
    return explained.result()


@pytest.fixture(scope="module")
def sets(result):
    rng, genes = np.random.default_rng(0), result.genes.index
    drawn = {f"set {number}": list(rng.choice(genes, 12, replace=False)) for number in range(40)}
    return drawn | {"first module": [*genes[result.genes["stamapper_module"] == "1"], "OffPanel"]}


def test_top_attention_sorts_each_type(result):
    table = stamapper.top_attention(result, 3)
    for name in result.attention:
        found = table[table["type"] == name]
        assert found["gene"].tolist() == result.attention[name].nlargest(3).index.tolist()
        assert found["rank"].tolist() == [1, 2, 3]


def test_scbol_has_no_attention():
    with pytest.raises(InputError, match="method='stamapper'"):
        stamapper.top_attention(explained.result("scbol"))


def test_pairs_match_a_loop(result, sets):
    genes = list(result.genes.index[[9, 2, 30, 4, 17]])
    vectors = dict(zip(result.genes.index, result.info["gene_embedding"], strict=True))
    table = stamapper.gene_similarity(result, genes, gene_sets=sets)
    assert set(zip(table["first"], table["second"], strict=True)) == set(combinations(genes, 2))
    assert table["similarity"].is_monotonic_decreasing
    for first, second, similarity, shared in table.itertuples(index=False):
        assert similarity == pytest.approx(1 - cosine(vectors[first], vectors[second]), abs=1e-5)
        assert shared == sum(first in members and second in members for members in sets.values())


def test_pairs_are_grouped_by_shared_sets(result, sets):
    pairs = stamapper.gene_similarity(result, gene_sets=sets)
    table = stamapper.similarity_by_sets(result, sets).set_index("shared_sets")
    assert table["pairs"].sum() == 60 * 59 / 2
    assert table.loc["2-4", "p50"] == pytest.approx(pairs.query("2 <= shared_sets <= 4")["similarity"].median())


def test_an_absent_gene_is_named(result):
    with pytest.raises(InputError, match="Nope"):
        stamapper.gene_similarity(result, ["Gene1", "Nope"])


def test_enrichment_is_fishers_test_against_the_panel(result, sets):
    table, modules = stamapper.enrich(result, sets), result.genes["stamapper_module"]
    assert table.iloc[0][["module", "gene_set"]].tolist() == ["1", "first module"]
    assert table["q_value"][0] == pytest.approx(table["p_value"][0] * len(sets), rel=1e-9, abs=0)
    for row in table[::7].itertuples():
        inside, held = (modules == row.module).to_numpy(), modules.index.isin(sets[row.gene_set])
        counts = [[(a & b).sum() for a in (inside, ~inside)] for b in (held, ~held)]
        assert row.p_value == pytest.approx(fisher_exact(counts, alternative="greater").pvalue)
        assert set(row.genes.split(", ")) == set(modules.index[inside & held])


def test_a_gmt_file_ignores_case_repeats_and_blanks(result, sets, tmp_path):
    path = tmp_path / "sets.gmt"
    lines = ["\t".join([name, "Gene1", *map(str.upper, genes), genes[0], ""]) for name, genes in sets.items()]
    path.write_text("\r\n".join([*lines, "", ""]))
    assert stamapper.enrich(result, path).equals(stamapper.enrich(result, sets))


def test_useless_gene_sets_are_refused(result, tmp_path):
    (tmp_path / "commas.gmt").write_text("set,about,Gene1\n")
    with pytest.raises(InputError, match="Line 1"):
        read_gmt(tmp_path / "commas.gmt")
    with pytest.raises(InputError, match="cannot be read"):
        read_gmt(tmp_path / "absent.gmt")
    with pytest.raises(InputError, match="ENSG01"):
        stamapper.enrich(result, {"other names": ["ENSG01"]})
    with pytest.raises(InputError, match="min_genes"):
        stamapper.enrich(result, {"small": ["Gene1"]})

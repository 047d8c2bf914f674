import numpy as np
import pandas as pd
import pytest

from stamapper.errors import InputError
from stamapper.inputs.genes import Columns, find_genes, match_genes

SYMBOLS = ["Aqp4", "Gad1", "H2-Aa", "Mbp", "Nkx2-1", "Sst", "Vip"]
IDS = [f"ENSMUSG{number:011}" for number in (5, 3, 9, 1, 7, 2, 8)]


def var(index, **columns):
    return pd.DataFrame(columns, index=list(index))


SPELLINGS = {
    "same": var(SYMBOLS),
    "upper case": var(map(str.upper, SYMBOLS)),
    "underscores": var(name.replace("-", "_") for name in SYMBOLS),
    "make.names": var(name.replace("-", ".") for name in SYMBOLS),
    "CELLxGENE": var(IDS, feature_name=pd.Categorical(SYMBOLS), feature_type=["protein_coding"] * 7),
    "versions": var((f"{name}.12" for name in IDS), gene_symbols=SYMBOLS),
    "row numbers": var(map(str, range(7)), Gene=SYMBOLS),
}


@pytest.mark.parametrize("query", SPELLINGS)
@pytest.mark.parametrize("reference", SPELLINGS)
def test_any_spelling_and_order_gives_the_same_columns(query, reference):
    one, other = (np.random.default_rng(seed).permutation(7) for seed in (0, 1))
    match = match_genes(SPELLINGS[query].iloc[one], [SPELLINGS[reference].iloc[other]], None)
    assert (list(match.query.target), list(match.references[0].target)) == (list(one), list(other))
    assert (match.names, match.unmatched) == (list(SPELLINGS[query].index), [])


def test_ids_match_through_a_column_and_beat_symbols():
    query = var(SYMBOLS, gene_ids=IDS)
    assert list(match_genes(query, [var(f"{name}.3" for name in IDS)], None).references[0].target) == list(range(7))
    renamed = var(["Gad1", "Old", *SYMBOLS[2:], "Sst"], id=[*IDS, "ENSMUSG00000000099"])
    match = match_genes(query, [renamed], None)
    assert list(match.references[0].target) == [*match.query.target, -1]


def test_duplicates_are_summed_and_controls_and_absent_genes_left_out():
    query = var([*SYMBOLS, "Gad1", "Blank-1", "Extra"])
    match = match_genes(query, [var([*SYMBOLS, "Blank-1", "Sst"]), var(["Extra", *SYMBOLS[:-1]])], None)
    assert list(match.query.target) == [0, 1, 2, 3, 4, 5, -1, 1, -1, -1]
    assert list(match.references[0].target) == [0, 1, 2, 3, 4, 5, -1, -1, 5]
    assert (match.names, match.unmatched) == (SYMBOLS[:-1], ["Vip", "Extra"])


def test_genes_that_differ_only_in_case_stay_apart():
    match = match_genes(var(["Dl", "dl", *SYMBOLS]), [var(["dl", "Dl", *SYMBOLS])], None)
    assert list(match.query.target[:2]) == list(match.references[0].target[1::-1]) == [1, 2]


@pytest.mark.parametrize("backwards", [False, True])
def test_orthologs(backwards):
    pairs = pd.DataFrame([("Trp53", "TP53"), ("Ins1", "INS"), ("Ins2", "INS"), ("Hba", "HBA1"), ("Hba", "HBA2")])
    query, reference = var(["Trp53", "Ins1", "Ins2", "Hba", *SYMBOLS]), var(["TP53", "INS", "HBA1", "HBA2", *SYMBOLS])
    match = match_genes(query, [reference], pairs.iloc[:, ::-1] if backwards else pairs)
    tp53, ins, hba = (match.names.index(name) for name in ("Trp53", "Ins1", "Hba"))
    assert list(match.query.target[:4]) == [tp53, ins, ins, hba]
    assert list(match.references[0].target[:4]) == [tp53, ins, hba, hba]
    assert list(find_genes(query, match.aliases, None).target) == list(match.query.target)


def test_a_saved_model_finds_its_genes_under_other_names():
    aliases = match_genes(var(SYMBOLS), [SPELLINGS["CELLxGENE"]], None).aliases
    found = find_genes(var([f"{IDS[3]}.1", "GAD1", "new", "old"]), aliases, {"old": "Vip"})
    assert (list(found.target), found.width) == ([3, 1, -1, 6], 7)


def test_too_few_genes_say_what_each_side_has():
    with pytest.raises(InputError, match=r"(?s)share 0 genes.*Aqp4.*7 symbols.*7 Ensembl IDs, and no column.*gene_map"):
        match_genes(var(SYMBOLS), [var(IDS)], None)
    with pytest.raises(InputError, match="share 7 genes"):
        match_genes(var([*SYMBOLS, *(f"a{n}" for n in range(300))]), [var([*SYMBOLS, *map(str, range(300))])])


def test_a_small_real_panel_is_accepted(load_case):
    case = load_case("osmfish_cortex")
    assert match_genes(case.query.var, [case.reference.var], None).query.width == 16


def test_take():
    taken = Columns(np.array([2, -1, 0, 1, 2]), 3).take(np.array([2, 0]))
    assert (list(taken.target), taken.width) == ([0, -1, 1, -1, 0], 2)


def test_a_table_of_orthologs_may_have_other_columns():
    mouse, human = list("abcdef"), list("UVWXYZ")
    table = pd.DataFrame({"score": range(6), "human": human, "note": "one2one", "mouse": mouse})
    found = match_genes(pd.DataFrame(index=mouse), [pd.DataFrame(index=human[::-1])], table)
    assert found.query.target.tolist() == found.references[0].target.tolist()[::-1] == list(range(6))

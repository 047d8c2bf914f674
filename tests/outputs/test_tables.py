import csv

import numpy as np
import pandas as pd
import pytest

from stamapper.outputs import tables
from stamapper.outputs.write import write


def whole(result):
    parts = [result.probabilities.add_prefix("stamapper_prob_"), result.modules.add_prefix("stamapper_module_")]
    return pd.concat([result.cells, *parts], axis=1).rename_axis("cell").reset_index()


def test_parquet_is_exact(result, blocks, tmp_path):
    write(blocks, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), whole(result), check_categorical=False)


def test_csv_has_every_cell_and_column(result, blocks, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "VALUES_AT_ONCE", 100)
    write(blocks, tmp_path / "out.csv")
    found, expected = pd.read_csv(tmp_path / "out.csv", dtype={"cell": str}), whole(result)
    assert list(found) == list(expected)
    assert found["cell"].tolist() == result.cells.index.tolist()
    assert found["stamapper_label"].tolist() == [name.replace("=", "'=") for name in result.column("label")]
    assert found["stamapper_best"].isna().tolist() == [True] + [False] * 49
    np.testing.assert_allclose(found.iloc[:, 4:9], expected.iloc[:, 4:9], atol=6e-6)
    np.testing.assert_allclose(found.iloc[:, 9:], expected.iloc[:, 9:], atol=6e-4)


@pytest.mark.parametrize("cells", [3, 5000])
def test_numbers_match_plain_rounding(cells):
    values = np.random.default_rng(cells).normal(size=(cells, 2))
    found = [[float(text) for text in column.to_pylist()] for column in tables._number_fields(values, 2)]
    assert found == values.round(2).T.tolist()


def test_formulas_stay_text_and_other_text_is_unchanged():
    formulas, plain = ["=1+1", "+x", "-A1", "@SUM(1,2)", "\t=1", " =1"], ["CD4+ T", "-1", 'a,"b"\nc', "x;=1", "é"]
    column = tables.fields(formulas + plain)
    rows = list(csv.reader(tables.lines([column, column]).to_pybytes().decode().splitlines(keepends=True)))
    assert rows == [[text, text] for text in [f"'{formula}" for formula in formulas] + plain]

import subprocess
import sys

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import explained
import stamapper
from stamapper import InputError
from stamapper.explain.commands import COMMANDS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("explained")
    explained.annotated().write_h5ad(path / "result.h5ad")
    (path / "sets.gmt").write_text("first\tabout\t" + "\t".join(f"Gene{number}" for number in range(1, 20)))
    return path


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)

    def invoke(line):
        name, *rest = line.split()
        group = click.Group(commands=COMMANDS)
        outcome = CliRunner().invoke(group, [name, "result.h5ad", *rest], catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output

    return invoke


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("table markers", lambda data: data.uns["stamapper"]["tables"]["markers"]),
        ("table composition", stamapper.composition),
        ("table genes", lambda data: stamapper.gene_embedding(data).reset_index()),
        ("enrich sets.gmt", lambda data: stamapper.enrich(data, "sets.gmt")),
        ("similarity --gene Gene1 --gene Gene2", lambda data: stamapper.gene_similarity(data, ["Gene1", "Gene2"])),
        ("embedding --max-cells 9", lambda data: stamapper.joint_embedding(data, max_cells=9).reset_index()),
        ("reannotate --labels truth", lambda data: stamapper.reannotate(data, "truth").reset_index()),
    ],
)
def test_a_command_writes_what_its_function_returns(run, line, expected):
    table = expected(explained.annotated())
    for name, read in (("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)):
        run(f"{line} --out {name}")
        written, numbers = read(name), table.select_dtypes("number")
        assert list(written) == list(table)
        np.testing.assert_allclose(written[list(numbers)], numbers, rtol=1e-5)


def test_a_formula_stays_text(run):
    run("table attention --out out.csv")
    assert {"'=1+1", explained.SCRIPT} < set(pd.read_csv("out.csv")["type"])


def test_a_figure_is_saved(run, folder):
    run("plot sankey --truth truth --out flow.png")
    assert (folder / "flow.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("table nope --out no.csv", "markers"),
        ("table markers --out no.txt", r"\.csv or \.parquet"),
        ("table markers --key other --out no.csv", "other"),
        ("plot sankey --out no.png", "truth"),
        ("plot tissue --out no.docx", "pdf"),
        ("report --out result.h5ad", "never overwritten"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(run, folder, line, message):
    with pytest.raises(InputError, match=message):
        run(line)
    assert not list(folder.glob("no.*"))


def test_a_file_that_is_cut_short_gets_one_line(folder):
    (folder / "cut.h5ad").write_bytes((folder / "result.h5ad").read_bytes()[:9000])
    with pytest.raises(InputError, match=r"cut\.h5ad: it is cut short"):
        stamapper.composition(folder / "cut.h5ad")


def test_the_report_imports_neither_torch_nor_matplotlib(folder):
    code = (
        "import sys; from stamapper.explain.commands import report;"
        "report(['result.h5ad', '--out', 'r.html'], standalone_mode=False);"
        "assert not {'torch', 'matplotlib', 'sklearn', 'scanpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
    assert "1,200 cells" in (folder / "r.html").read_text()

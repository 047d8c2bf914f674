import pytest

from stamapper.errors import InputError
from stamapper.inputs.cells import open_cells
from stamapper.outputs.write import check_output, write


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".h5ad"])
@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError(28, "full"), InputError)]
)
def test_a_failed_write_leaves_the_old_output_and_nothing_else(blocks, tmp_path, suffix, failure, raised):
    def failing():
        yield from blocks[:2]
        raise failure

    out = tmp_path / f"out{suffix}"
    out.write_text("old")
    with pytest.raises(raised):
        write(failing(), out)
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "old")


def test_an_input_is_refused_under_any_name(query, blocks, tmp_path):
    query.write_h5ad(path := tmp_path / "query.h5ad")
    (tmp_path / "soft.h5ad").symlink_to(path)
    (tmp_path / "hard.h5ad").hardlink_to(path)
    for name in ("query.h5ad", "soft.h5ad", "hard.h5ad", f"../{tmp_path.name}/query.h5ad"):
        with pytest.raises(InputError, match="one of the inputs"):
            write(blocks, tmp_path / name, open_cells(path, role="query"))


@pytest.mark.parametrize(("name", "cause"), [("a.xlsx", "must end in"), ("no/a.csv", "no folder"), ("d.csv", "folder")])
def test_unusable_outputs_are_refused(tmp_path, name, cause):
    (tmp_path / "d.csv").mkdir()
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name, [])


def test_an_output_keeps_its_permissions(blocks, tmp_path):
    (out := tmp_path / "out.csv").touch(mode=0o600)
    write(blocks, out)
    assert (out.stat().st_mode & 0o777, len(out.read_text().splitlines())) == (0o600, 51)

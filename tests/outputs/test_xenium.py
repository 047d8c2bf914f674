from dataclasses import replace

import pandas as pd

from stamapper.outputs.xenium import write_cell_groups


def test_one_section_is_one_file(result, tmp_path):
    assert write_cell_groups(replace(result, sections=None), tmp_path / "groups.csv") == [tmp_path / "groups.csv"]
    assert pd.read_csv(tmp_path / "groups.csv", dtype=str).to_dict("list") == {
        "cell_id": list(result.cells.index),
        "group": [name.replace("=", "'=") for name in result.column("label")],
    }


def test_each_section_gets_a_file_with_the_vendors_ids(result, tmp_path):
    sections, ids = result.sections.rename_categories(["../a", ".._a"]), [f"aaaa{n}-1" for n in range(25)]
    names = [f"{section}:{name}" for section, name in zip(sections, ids * 2, strict=True)]
    paths = write_cell_groups(
        replace(result, cells=result.cells.set_axis(names), sections=sections), tmp_path / "g.csv"
    )
    assert paths == [tmp_path / "g_1_.._a.csv", tmp_path / "g_2_.._a.csv"]
    for path, labels in zip(paths, (result.column("label")[:25], result.column("label")[25:]), strict=True):
        groups = pd.read_csv(path)
        assert (list(groups["cell_id"]), list(groups["group"].str.lstrip("'"))) == (ids, list(labels))

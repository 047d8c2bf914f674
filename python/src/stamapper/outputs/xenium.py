"""Labels as the cell groups that Xenium Explorer imports."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from stamapper.errors import InputError
from stamapper.inputs.sections import SEPARATOR
from stamapper.outputs.atomic import atomic, check_place
from stamapper.outputs.tables import category_fields, fields, lines
from stamapper.result import Result


def _paths(path: Path, sections: pd.Index) -> list[Path]:
    if len(sections) == 1:
        return [path]
    names = [re.sub(r"[^\w.+-]", "_", str(section)) for section in sections]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{number}_{name}" for number, name in enumerate(names, 1)]
    return [path.with_stem(f"{path.stem}_{name}") for name in names]


def write_cell_groups(result: Result, path: str | os.PathLike[str]) -> list[Path]:
    """Write the labels as a CSV with the columns ``cell_id`` and ``group``, under the vendor's cell IDs.

    Explorer shows one section at a time, so with several each gets a file: ``groups.csv`` becomes
    ``groups_<section>.csv``. Returns the paths.
    """
    if Path(path).suffix.lower() != ".csv":
        raise InputError(f"Xenium Explorer imports CSV files. Make {path} end in .csv.")
    whole = pd.Categorical.from_codes(np.zeros(len(result.cells), np.int8), [""])
    sections = whole if result.sections is None else result.sections.remove_unused_categories()
    paths = _paths(Path(path), sections.categories)
    for target in paths:
        check_place(target, [])
    labels = pd.Categorical(result.column("label"))
    for code, (section, target) in enumerate(zip(sections.categories, paths, strict=True)):
        rows = np.flatnonzero(sections.codes == code)
        names = result.cells.index[rows].str.removeprefix(f"{section}{SEPARATOR}")
        with atomic(target) as draft, draft.open("wb") as file:
            file.write(b"cell_id,group\n")
            file.write(lines([fields(names), category_fields(labels[rows])]))
    return paths

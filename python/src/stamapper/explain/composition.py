"""Cells by section and label."""

import numpy as np
import pandas as pd

from stamapper.explain.source import Annotated, as_result
from stamapper.result import Result


def sections(result: Result) -> pd.Categorical:
    """Each cell's section as text, with no category that is empty."""
    found = pd.Categorical(np.full(len(result.cells), np.nan)) if result.sections is None else result.sections
    found = found.remove_unused_categories().rename_categories(str)
    if found.isna().any():
        name = "no section" if len(found.categories) else "all cells"
        found = found.set_categories(pd.unique(np.array([*found.categories, name], dtype=object))).fillna(name)
    return found


def composition(data: Annotated, *, key: str = "stamapper") -> pd.DataFrame:
    """Rows of section, label, cells, and their share of the section."""
    result = as_result(data, key)
    cells = pd.DataFrame({"section": sections(result), "label": result.column("label").array})
    table = cells.groupby(["section", "label"], observed=True).size().reset_index(name="cells")
    return table.assign(share=table["cells"] / table.groupby("section", observed=True)["cells"].transform("sum"))

"""`gene_map` and `label_map`: a mapping, or the path of a table with two columns."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import pandas as pd

from stamapper.errors import InputError
from stamapper.inputs.stored import existing
from stamapper.inputs.text import read_rows

Pairs: TypeAlias = Mapping[Any, Any] | pd.Series | pd.DataFrame | str | os.PathLike[str] | None


def read_pairs(pairs: Pairs, argument: str) -> list[tuple[str, str]]:
    """(from, to) as text, with "" for a missing value. A header does no harm: it is a pair that matches nothing."""
    if pairs is None:
        return []
    if isinstance(pairs, str | os.PathLike):
        pairs = read_rows(existing(pairs))
    if isinstance(pairs, pd.DataFrame):
        if pairs.shape[1] != 2:
            raise InputError(f"{argument} has {pairs.shape[1]} columns. Give two: a name, and the name it stands for.")
        items = list(pairs.itertuples(index=False))
    elif isinstance(pairs, Mapping | pd.Series):
        items = [(key, one) for key, to in pairs.items() for one in (to if pd.api.types.is_list_like(to) else [to])]
    else:
        raise InputError(f"{argument} must be a dict or the path of a two-column table, not {type(pairs).__name__}.")
    return [(str(key).strip(), "" if pd.isna(value) else str(value).strip()) for key, value in items]

"""Values as trees of text, numbers and numeric arrays, which cross to R and to another process unchanged.

Anything richer is a dictionary with its kind under ``.kind``. rpkg/R/plain.R is the other end.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from stamapper.result import Result

KIND = ".kind"


def to_plain(value: Any) -> Any:
    if isinstance(value, Result):
        # reticulate holds an array twice while it converts it, so the largest goes before R has any of the others.
        return to_plain({"embedding": value.embedding} | vars(value))
    if isinstance(value, pd.DataFrame):
        return {
            KIND: "frame",
            "rows": len(value),
            "index": None if value.index.dtype.kind == "i" else list(value.index.astype(str)),
            "names": [str(name) for name in value.columns],
            "columns": [_column(column) for _, column in value.items()],
        }
    if isinstance(value, csr_matrix):
        value = value.sorted_indices()
        return {KIND: "sparse", "x": value.data, "i": value.indices, "p": value.indptr, "shape": list(value.shape)}
    if isinstance(value, np.ndarray) and value.ndim == 2:
        return value
    if isinstance(value, np.ndarray | pd.Categorical | pd.Series | pd.Index):
        return _column(pd.Series(value))
    if isinstance(value, Mapping):
        return {str(name): to_plain(part) for name, part in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _column(column: pd.Series) -> Any:
    if column.dtype.kind in "iu" and not column.hasnans and (column.abs() < 2**31).all():
        return column.to_numpy(np.int32)
    if column.dtype.kind in "iuf":
        return column.to_numpy(np.float32 if column.dtype == np.float32 else np.float64, na_value=np.nan)
    if column.dtype.kind == "b" and not column.hasnans:
        return column.to_numpy(bool)
    if not isinstance(column.dtype, pd.CategoricalDtype) and not column.hasnans:
        return {KIND: "text", "values": [str(text) for text in column]}
    factor = pd.Categorical(column)
    return {KIND: "factor", "codes": factor.codes.astype(np.int32), "levels": list(factor.categories.astype(str))}


def from_plain(value: Any) -> Any:
    if isinstance(value, list):
        return [from_plain(part) for part in value]
    if not isinstance(value, dict):
        return value
    match value.get(KIND):
        case "text":
            return np.array(value["values"], dtype=object)
        case "factor":
            return pd.Categorical.from_codes(value["codes"], pd.Index(value["levels"], dtype=object))
        case "frame":
            index = pd.RangeIndex(value["rows"]) if value["index"] is None else pd.Index(value["index"], dtype=object)
            return pd.DataFrame(dict(enumerate(from_plain(value["columns"]))), index).set_axis(value["names"], axis=1)
        case "result":
            return Result(**from_plain(value["parts"]))
    return {name: from_plain(part) for name, part in value.items()}

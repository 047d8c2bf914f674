"""A stream of results to the file that the user asked for."""

import os
from collections.abc import Iterable
from pathlib import Path

from stamapper.errors import InputError
from stamapper.inputs.cells import Cells
from stamapper.outputs.atomic import atomic, check_place
from stamapper.outputs.h5ad import write_h5ad
from stamapper.outputs.tables import write_csv, write_parquet
from stamapper.result import Result

SUFFIXES = (".csv", ".parquet", ".h5ad")


def check_output(path: str | os.PathLike[str], inputs: list[Path]) -> None:
    """Refuse an output before any work is done."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"The output {path} must end in .csv, .parquet or .h5ad.")
    check_place(path, inputs)


def write(blocks: Iterable[Result], path: str | os.PathLike[str], query: Cells | None = None) -> None:
    """Write consecutive blocks of one result. An h5ad file also holds the query, if it is given."""
    check_output(path, [] if query is None else query.paths)
    others = iter(blocks)
    first, suffix = next(others), Path(path).suffix.lower()
    with atomic(path) as draft:
        if suffix == ".h5ad":
            write_h5ad(first, others, draft, query)
        else:
            (write_csv if suffix == ".csv" else write_parquet)(first, others, draft)

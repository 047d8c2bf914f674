"""Which reader a path needs."""

import os
from collections.abc import Sequence
from pathlib import Path

import anndata as ad

from stamapper.errors import InputError
from stamapper.inputs import annotated
from stamapper.inputs.source import Source

One = ad.AnnData | str | os.PathLike[str]
Data = One | Sequence[One]


def open_path(path: Path) -> Source:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    source = annotated.of_store(path, path.stem)
    source.path = path
    return source


def open_sources(data: Data, role: str) -> list[Source]:
    items = list(data) if isinstance(data, list | tuple) else [data]
    return [
        annotated.of_object(item, role) if isinstance(item, ad.AnnData) else open_path(Path(item).absolute())
        for item in items
    ]

"""Files that are whole or absent."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stamapper.errors import InputError


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the block ends well."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{uuid.uuid4().hex[:12]}.partial{target.suffix}")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Check the folder and its space.") from error
    finally:
        draft.unlink(missing_ok=True)


def check_place(path: str | os.PathLike[str], inputs: list[Path]) -> None:
    """Refuse, before any work is done, a path that cannot be written or that is one of the inputs."""
    target = Path(path).expanduser().resolve()
    if target.exists() and any(given.exists() and target.samefile(given) for given in map(Path, inputs)):
        raise InputError(f"{path} is one of the inputs, which are never overwritten. Choose another name.")
    if target.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {target.parent} is read-only. Choose another folder.")

"""Imports that go on while R does something else."""

import gc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from importlib import import_module


def _import(modules: list[str]) -> None:
    """Imports make a great many objects and no garbage, so the collector pauses, and then takes them for old."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        for name in modules:
            import_module(name)
    except OSError as error:  # a shared library that will not load, which the caller would take for a failed write
        raise ImportError(str(error)) from error
    finally:
        gc.freeze()
        gc.unfreeze()
        if collecting:
            gc.enable()


@contextmanager
def importing(modules: list[str]) -> Iterator[None]:
    """Import modules on another thread during the block, which must itself import nothing. Their errors follow it."""
    with ThreadPoolExecutor(1) as pool:
        loaded = pool.submit(_import, modules)
        try:
            yield
        finally:
            # What the thread prints, reticulate passes to R on this one, which therefore must not sleep for long.
            while wait([loaded], timeout=0.01).not_done:
                pass
    loaded.result()

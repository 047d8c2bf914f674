"""The errors that users see."""

from collections.abc import Iterable
from itertools import islice


class StamapperError(Exception):
    """An error whose message names the cause and the way out."""


class InputError(StamapperError, ValueError):
    """The data or an argument cannot be used as given."""


class TrainingError(StamapperError, RuntimeError):
    """Training broke down, so there are no labels to give."""


def listed(values: Iterable[object], most: int = 8) -> str:
    """The first few values, for a message."""
    shown = [str(value) for value in islice(values, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")

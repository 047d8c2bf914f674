"""One stable colour for each type, shared by the figures and the report."""

import re
from collections.abc import Iterable
from itertools import cycle

import numpy as np

from stamapper.explain.source import Annotated, as_result, lineages, rows
from stamapper.result import Result

GREY = "#b4b8bd"
FIRST = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf"]
DATASETS = {"reference": "#e69f00", "query": "#0072b2"}
STATUSES = {"assigned": "#2a7f62", "coarse": "#8cc5a2", "unknown": GREY, "novel": "#c2408a", "low_counts": "#4d5259"}
SCOPES = {"shared": "#bfe3d0", "reference": "#f7d58c", "query": "#a6d0ec", "differs": "#f2bcc0", "neither": "#ffffff"}
CONFIDENCE = ["#c81e1e", "#f0a23c", "#f0dc50", "#5fb9a5", "#1e4696"]
STRENGTH = ["#dfe2e6", "#7f9fd1", "#1b1464"]
TO_LUMA_CHROMA = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
DISTINCT = 256


def palette(names: Iterable[str]) -> dict[str, str]:
    """A colour for each name, each as far as possible from the earlier ones, so that adding a name changes none."""
    names = list(names)
    grid = np.indices((12, 12, 12)).reshape(3, -1).T * 20 + 15
    luma, *chroma = TO_LUMA_CHROMA @ grid.T
    # Grey means unknown, and pale, black or neon points are hard on the eye.
    grid = grid[(luma > 45) & (luma < 205) & (np.hypot(*chroma) > 28) & (np.hypot(*chroma) < 85)]
    chosen, gap = list(FIRST), np.full(len(grid), np.inf)
    for number in range(min(len(names), DISTINCT)):
        if number == len(chosen):
            chosen.append("#" + bytes(grid[gap.argmax()].tolist()).hex())
        gap = np.minimum(
            gap, np.linalg.norm((grid - list(bytes.fromhex(chosen[number][1:]))) @ TO_LUMA_CHROMA.T, axis=1)
        )
    return dict(zip(names, cycle(chosen)))


def _natural(name: str) -> list[str | int]:
    """A key that sorts "type 2" before "type 10"."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]


def novel_groups(result: Result) -> list[str]:
    return [str(name) for name in result.tables["novel"]["name"]] if "novel" in result.tables else []


def colours(data: Annotated, *, key: str = "stamapper") -> dict[str, str]:
    """The colour of each label, in the order of the legends: types, coarser names, novel groups, and unknown.

    A type's colour depends on the reference's names alone, so it is the same in every section, subset and run.
    """
    result = as_result(data, key)
    types = result.probabilities.columns
    named = palette([*sorted(types, key=_natural), *list(lineages(result))[len(types) :], *novel_groups(result)])
    others = [*result.column("label").cat.categories, *rows(result, "groups", "query")["group"]]
    return named | {name: GREY for name in others if name not in named}


def in_order(names: Iterable[str], result: Result) -> list[str]:
    """Distinct `names` in the order of the legends, followed by those that the result does not use."""
    rank = {name: number for number, name in enumerate(colours(result))}
    return sorted(dict.fromkeys(names), key=lambda name: rank.get(name, len(rank)))

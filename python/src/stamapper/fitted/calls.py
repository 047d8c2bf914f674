"""From a block's numbers to named labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stamapper.analysis.hierarchy import call_levels
from stamapper.errors import TrainingError
from stamapper.fitted.scorer import LOW_COUNTS, NO_COUNTS, UNKNOWN, Numbers

STATUSES = ["assigned", "coarse", "unknown", "novel", "low_counts"]


@dataclass(frozen=True)
class Vocabulary:
    """Every name that a cell can get."""

    levels: dict[str, list[str]]  # for each label key, coarse first, each type's name at that level
    unknown: str
    novel: list[str]

    @property
    def types(self) -> list[str]:
        return list(self.levels.values())[-1]

    def name(self, numbers: Numbers) -> dict[str, pd.Categorical | np.ndarray]:
        """The columns of `Result.cells`, without their prefix."""
        probabilities, outcome = numbers.probabilities, numbers.outcome
        if not np.isfinite(probabilities).all():
            raise TrainingError("The model gave probabilities that are not finite, so there are no labels.")
        calls = call_levels(probabilities, pd.DataFrame(self.levels, dtype=object))
        known = list(calls.label.categories)
        label = np.select(
            [outcome >= 0, outcome <= UNKNOWN], [len(known) + outcome, len(known) + len(self.novel)], calls.label.codes
        )
        status = np.select([outcome <= LOW_COUNTS, outcome >= 0, outcome == UNKNOWN, calls.coarse], [4, 3, 2, 1], 0)

        cells, best = np.arange(len(outcome)), probabilities.argmax(axis=1)
        others = probabilities.copy()
        others[cells, best] = -1
        empty, alone = outcome == NO_COUNTS, len(self.types) == 1

        def among(codes: np.ndarray, names: list[str], missing: np.ndarray) -> pd.Categorical:
            return pd.Categorical.from_codes(np.where(missing, -1, codes), names)

        columns = {
            "label": pd.Categorical.from_codes(label, [*known, *self.novel, self.unknown]),
            "best": among(best, self.types, empty),
            "second": among(others.argmax(axis=1), self.types, empty | alone),
            "confidence": np.where(empty, 0, probabilities[cells, best]),
            "status": pd.Categorical.from_codes(status, STATUSES),
            "mixed": numbers.mixed,
            "mixed_with": among(numbers.mixed_with, self.types, empty | alone),
        }
        for key, level in calls.levels.items():
            name = f"level_{key.replace('/', '_')}"
            columns[name] = among(level.label.codes, list(level.label.categories), empty)
            columns[f"{name}_confidence"] = np.where(empty, 0, level.confidence)
        return columns

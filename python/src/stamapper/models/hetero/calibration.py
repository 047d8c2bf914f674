"""Probabilities that hold on the query's platform, found without its labels."""

from itertools import combinations

import torch
from torch import Tensor

from stamapper.features.normalise import softmax

USUAL = 1.3  # the temperature for a query of ordinary depth


def agreement(readings: list[Tensor], weights: Tensor) -> Tensor:
    """How often two different models, each drawing a type from its own probabilities, draw the same one.

    Shallow cells and a reference that fits badly both make the models part ways, and the rate at which they do
    follows the error rate (Jiang et al. 2022, "Assessing generalization of SGD via disagreement").
    """
    pairs = [(first * second).sum(dim=1) for first, second in combinations(map(softmax, readings), 2)]
    return torch.stack(pairs).mean(dim=0) @ weights / weights.sum()


def temperature_for(logits: Tensor, weights: Tensor, accuracy: Tensor) -> Tensor:
    """The temperature at which the mean confidence equals `accuracy`, by bisection."""
    low, high = logits.new_tensor(0.5), logits.new_tensor(8.0)
    for _ in range(12):
        middle = (low * high).sqrt()
        if weights @ softmax(logits / middle).amax(dim=1) / weights.sum() > accuracy:
            low = middle
        else:
            high = middle
    return middle


def temperature(logits: Tensor, readings: list[Tensor], weights: Tensor) -> Tensor:
    """Halfway from the usual one to the one that the agreement implies, since one weak reading can drag that down."""
    return (USUAL * temperature_for(logits, weights, agreement(readings, weights))).sqrt()

"""Probabilities that hold on the query's platform, found without its labels."""

from torch import Tensor

from stamapper.models.hetero.guide import Readings


def agreement(readings: Readings, log_prior: Tensor, weights: Tensor) -> Tensor:
    """How often two different models, each drawing a type from its own probabilities, draw the same one.

    Shallow cells and a reference that fits badly both make the models part ways, and the rate at which they do
    follows the error rate (Jiang et al. 2022, "Assessing generalization of SGD via disagreement").
    """
    first, second = ((reading + log_prior).softmax(dim=1) for reading in readings)
    return weights @ (first * second).sum(dim=1) / weights.sum()


def temperature_for(logits: Tensor, weights: Tensor, accuracy: Tensor) -> Tensor:
    """The temperature at which the mean confidence equals `accuracy`, by bisection."""
    low, high = logits.new_tensor(0.5), logits.new_tensor(8.0)
    for _ in range(12):
        middle = (low * high).sqrt()
        if weights @ (logits / middle).softmax(dim=1).amax(dim=1) / weights.sum() > accuracy:
            low = middle
        else:
            high = middle
    return middle

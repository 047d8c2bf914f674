"""What the pipeline asks of a method."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pandas as pd
import torch
from torch import Tensor

from stamapper.features.problem import Problem
from stamapper.runtime import Runtime

KNOWN = -1


class Scores(NamedTuple):
    probabilities: Tensor  # (cells, reference types), rows summing to 1
    embedding: Tensor  # (cells, any width), in one space with the reference
    group: Tensor | None = None  # (cells,) KNOWN, or the novel group 0, 1, ..., largest first


class Frozen(torch.nn.Module):
    """State that a model file can hold: `type(self)(**self.blueprint)`, then `load_state_dict`, rebuilds it."""

    def __init__(self, **blueprint: Any) -> None:
        super().__init__()
        self.blueprint = blueprint  # JSON values only


class Tensors(Frozen):
    """Frozen state whose blueprint lists its tensors, so that fitting can add them as it goes."""

    def __init__(self, shapes: dict[str, list[int]] | None = None, **blueprint: Any) -> None:
        super().__init__(shapes=dict(shapes or {}), **blueprint)
        self.keep(**{name: torch.zeros(shape) for name, shape in self.blueprint["shapes"].items()})

    def keep(self, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.float().contiguous())
            self.blueprint["shapes"][name] = list(tensor.shape)


class Classifier(Frozen):
    """A trained method. A cell's scores depend on that cell and its spatial neighbours alone."""

    n_novel: int = 0
    spatial_neighbours: int = 0
    attends: bool = False

    def message(self, counts: Tensor) -> Tensor:
        """(cells, a few dozen) values that a cell passes to its spatial neighbours, if `spatial_neighbours` > 0."""
        raise NotImplementedError

    def forward(self, counts: Tensor, context: Tensor | None) -> Scores:
        """Score query cells from their (cells, genes) counts and the mean of their neighbours' messages.

        `context` is None without coordinates. Cells with no counts get finite scores, which are ignored.
        """
        raise NotImplementedError

    def attention(self, counts: Tensor, context: Tensor | None) -> Tensor:
        """(cells, genes) weights that the classifier gives to each gene, if `attends`."""
        raise NotImplementedError


@dataclass
class Trained:
    classifier: Classifier
    reference: Scores  # of the reference sample
    gene_embedding: Tensor | None = None  # (genes, width), if the method has gene nodes
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # "training", "consensus", ...
    notes: dict[str, str | int | float | bool] = field(default_factory=dict)  # choices made from the data


class Method(Protocol):
    """A method's module, `models/<name>/method.py`."""

    def train(self, problem: Problem, config: Any, runtime: Runtime) -> Trained: ...

    def restore(self, blueprint: dict[str, Any]) -> Classifier:
        """An untrained classifier of the same shape, for `load_state_dict`."""

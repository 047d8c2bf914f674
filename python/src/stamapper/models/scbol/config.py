"""scBOL's settings."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import ClassVar, Literal, Self

from stamapper.errors import InputError

CHOICES = {"encoder": ("auto", "autoencoder", "graph"), "discovery": ("evidence", "paper")}
LEAST = {
    "n_types": 1,
    "neighbours": 1,
    "variable_genes": 1,
    "marker_genes": 0,
    "width": 1,
    "batch": 2,
    "epoch_steps": 1,
    "pretraining_epochs": 0,
    "epochs": 1,
    "graph_epochs": 1,
}
OPTIONAL = ("n_types", "epoch_steps")
POSITIVE = ("rate", "graph_rate", "temperature", "graph_temperature")
SHARES = ("masked", "confident", "graph_confident", "settled")
WEIGHTS = ("weight_decay", "neighbour_weight", "alignment_weight")


@dataclass(frozen=True)
class ScbolConfig:
    """Settings for ``method="scbol"``. The defaults are tuned; :meth:`paper` gives the published recipe.

    Attributes
    ----------
    n_types
        The number of types in the query, known and novel together. Estimated if None.
    encoder
        ``"auto"`` takes the graph encoder when both sides have coordinates, and the autoencoder otherwise.
    discovery
        How novel types are told from known ones. ``"evidence"`` removes the platform effect and weighs each cluster's
        markers and isolation. ``"paper"`` calls every k-means cluster novel that has no mutual match.
    neighbours
        Spatial neighbours of a cell, for the graph encoder.
    variable_genes, marker_genes
        Larger panels are cut to this many variable genes, plus this many markers of each type and cluster.
    hidden, width
        The sizes of the autoencoder's hidden layers, and of the embedding. The graph encoder has the first layer only.
    batch
        Cells in a step, half from each side.
    epoch_steps
        Steps in an epoch. None makes an epoch one pass over the samples, so that its cost grows with them.
    pretraining_epochs
        Epochs before the prototypes are placed: of denoising, and with ``discovery="evidence"`` of the reference loss.
    epochs, graph_epochs
        The most epochs with prototypes. Here and below, ``graph_`` marks the graph encoder's value.
    rate, graph_rate, one_cycle, weight_decay
        The learning rate, whether it warms up and anneals, and AdamW's decay.
    masked
        The share of a cell's values that its second view takes from another cell.
    temperature, graph_temperature
        Cosines to the prototypes are divided by this.
    confident, graph_confident
        The share of each query cluster that is trained on its cluster's label.
    settled
        Training stops once no more than this share of the query's calls changed in ten epochs.
    neighbour_weight, alignment_weight
        Weights of the neighbour-aware loss and of the alignment loss.
    """

    method: ClassVar[str] = "scbol"

    n_types: int | None = None
    encoder: Literal["auto", "autoencoder", "graph"] = "auto"
    discovery: Literal["evidence", "paper"] = "evidence"
    neighbours: int = 8
    variable_genes: int = 2000
    marker_genes: int = 20
    hidden: tuple[int, ...] = (128,)
    width: int = 64
    batch: int = 256
    epoch_steps: int | None = 5
    pretraining_epochs: int = 20
    epochs: int = 40
    graph_epochs: int = 80
    rate: float = 3e-3
    graph_rate: float = 3e-3
    one_cycle: bool = True
    weight_decay: float = 0.01
    masked: float = 0.1
    temperature: float = 0.1
    graph_temperature: float = 0.1
    confident: float = 0.7
    graph_confident: float = 0.7
    settled: float = 0.002
    neighbour_weight: float = 1.0
    alignment_weight: float = 1.0

    def __post_init__(self) -> None:
        def require(name: str, holds: bool, wanted: str) -> None:
            if not holds:
                raise InputError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")

        def whole(value: object, least: int) -> bool:
            return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least

        def number(name: str) -> float:
            require(name, isinstance(getattr(self, name), Real), "a number")
            object.__setattr__(self, name, float(getattr(self, name)))
            return float(getattr(self, name))

        for name, choices in CHOICES.items():
            require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        for name, least in LEAST.items():
            if getattr(self, name) is not None or name not in OPTIONAL:
                require(name, whole(getattr(self, name), least), f"a whole number of at least {least}")
                object.__setattr__(self, name, int(getattr(self, name)))
        for name in POSITIVE:
            require(name, 0 < number(name) < float("inf"), "above 0")
        for name in SHARES:
            require(name, 0 <= number(name) <= 1, "from 0 to 1")
        for name in WEIGHTS:
            require(name, 0 <= number(name) < float("inf"), "0 or more")
        sizes = self.hidden if isinstance(self.hidden, list | tuple) else [self.hidden]
        require("hidden", bool(sizes) and all(whole(size, 1) for size in sizes), "one or more layer sizes")
        object.__setattr__(self, "hidden", tuple(map(int, sizes)))

    @property
    def spatial_neighbours(self) -> int:
        return 0 if self.encoder == "autoencoder" else self.neighbours

    @classmethod
    def paper(cls) -> Self:
        """The published layers, schedule and rules. It takes minutes where the default takes seconds."""
        return cls(
            discovery="paper",
            marker_genes=0,
            hidden=(512, 256),
            width=128,
            epoch_steps=None,
            pretraining_epochs=600,
            epochs=200,
            graph_epochs=100,
            rate=1e-4,
            graph_rate=1e-3,
            one_cycle=False,
            weight_decay=0.0,
            masked=0.3,
            temperature=1.0,
            graph_temperature=0.1,
            confident=0.2,
            graph_confident=0.05,
        )

"""STAMapper's settings."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self, get_args

from stamapper.errors import InputError
from stamapper.models.checks import Count, Dropout, Positive, Share, Weight, Whole, check_fields

Edge = Literal[
    "cell_self_loop", "gene_self_loop", "cell_similar_to_cell", "cell_express_gene", "gene_expressed_by_cell"
]
EDGES: tuple[Edge, ...] = get_args(Edge)


@dataclass(frozen=True)
class StamapperConfig:
    """The default is the fast recipe; `paper()` is the published one. docs/method.md explains each setting."""

    method: ClassVar[str] = "stamapper"
    spatial_neighbours: ClassVar[int] = 0

    # Genes
    variable_genes: Count = 2000
    marker_genes: Whole = 50
    markers_as_input: bool = False
    spread_floor: Weight = 0.5
    composition: bool = True
    # Graph
    edges: tuple[Edge, ...] = EDGES
    neighbours: Count = 2
    landmarks: Count | None = 128
    filter_edges: bool = False
    weighted_edges: bool = True
    # Network
    width: Count = 64
    heads: Count = 4
    direct: bool = True
    dropout: Dropout = 0.1
    attention_dropout: Dropout = 0.0
    # Training
    steps: Count = 150
    batch: Count = 256
    learning_rate: Positive = 1e-2
    weight_decay: Weight = 0.01
    optimiser: Literal["adamw_one_cycle", "adam"] = "adamw_one_cycle"
    label_smoothing: Dropout = 0.1
    gene_dropout: Dropout = 0.2
    noise: Weight = 0.6
    checkpoints_from: Count | None = None
    # Adaptation to the query
    count_weight: Share = 0.3
    discriminant_weight: Share = 0.25
    refinement: Share = 0.5
    smoothing: Share = 0.4
    calibrate: bool = True
    # Unknown cells
    unknown: Literal["auto", "paper", "none"] = "auto"
    unknown_threshold: Positive = 4.0
    low_confidence_types: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_fields(self)
        if self.count_weight + self.discriminant_weight > 1:
            raise InputError("count_weight and discriminant_weight must sum to at most 1; the network has the rest.")
        if self.low_confidence_types and self.unknown != "paper":
            raise InputError("low_confidence_types is part of the paper's rule. Set unknown='paper' too.")

    @property
    def adapts(self) -> bool:
        """Whether anything follows the network."""
        return any((self.count_weight, self.discriminant_weight, self.refinement, self.smoothing, self.calibrate))

    @classmethod
    def paper(cls) -> Self:
        """The recipe that the authors released."""
        return cls(
            markers_as_input=True,
            spread_floor=0.0,
            composition=False,
            neighbours=5,
            landmarks=None,
            filter_edges=True,
            weighted_edges=False,
            width=512,
            heads=12,
            direct=False,
            dropout=0.2,
            attention_dropout=0.6,
            steps=500,
            batch=8192,
            learning_rate=3e-4,
            optimiser="adam",
            gene_dropout=0.0,
            noise=0.0,
            checkpoints_from=100,
            count_weight=0.0,
            discriminant_weight=0.0,
            refinement=0.0,
            smoothing=0.0,
            calibrate=False,
            unknown="paper",
        )

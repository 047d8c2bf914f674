"""STAMapper's settings."""

from dataclasses import dataclass
from typing import ClassVar, Literal

EDGES = ("cell_self_loop", "gene_self_loop", "cell_similar_to_cell", "cell_express_gene", "gene_expressed_by_cell")


@dataclass(frozen=True)
class StamapperConfig:
    """The default is the fast recipe; `paper()` is the published one. docs/method.md explains each setting."""

    method: ClassVar[str] = "stamapper"

    # Genes
    variable_genes: int = 2000
    marker_genes: int = 50
    markers_as_input: bool = False
    spread_floor: float = 0.5
    # Graph
    edges: tuple[str, ...] = EDGES
    neighbours: int = 2
    landmarks: int | None = 128
    weighted_edges: bool = True
    spatial_neighbours: int = 0
    # Network
    width: int = 64
    heads: int = 4
    direct: bool = True
    dropout: float = 0.1
    attention_dropout: float = 0.0
    # Training
    steps: int = 300
    batch: int = 128
    learning_rate: float = 5e-3
    weight_decay: float = 0.01
    one_cycle: bool = True
    label_smoothing: float = 0.1
    gene_dropout: float = 0.3
    checkpoints_from: int | None = None
    # Adaptation to the query
    composition: bool = True
    self_training: float = 1.0
    guide_weight: float = 0.5
    calibrate: bool = True
    # Unknown cells
    unknown: Literal["auto", "paper", "none"] = "auto"
    unknown_threshold: float = 4.0

    @classmethod
    def paper(cls) -> "StamapperConfig":
        """The recipe that the authors released."""
        return cls(
            markers_as_input=True,
            spread_floor=0.0,
            neighbours=5,
            landmarks=None,
            weighted_edges=False,
            width=512,
            heads=12,
            direct=False,
            dropout=0.2,
            attention_dropout=0.6,
            steps=500,
            batch=8192,
            learning_rate=3e-4,
            one_cycle=False,
            gene_dropout=0.0,
            checkpoints_from=100,
            composition=False,
            self_training=0.0,
            guide_weight=0.0,
            calibrate=False,
            unknown="paper",
        )

"""The settings of a study. docs/settings.md describes each."""

from dataclasses import dataclass
from math import inf, prod

from ctgcn.errors import InputError

METHODS = ("cnn", "gcn", "metadata")
PAPER_SHAPE = (64, 64, 32)
PHANTOM_SHAPE = (32, 32, 16)
PHANTOM_PATIENTS = 480
MOST_VOXELS = 256**3

CHOICES = {
    "split": ("patient",),
    "recipe": ("best", "paper"),
    "conv": ("auto", "native", "matmul"),
    "gcn_variant": ("hidden_labels", "no_labels", "eq8"),
}
# The least and the most of each whole number.
RANGES = {
    "folds": (2, 10_000),
    "seeds": (1, 1000),
    "seed": (0, 2**31 - 1001),
    "epochs": (1, 10_000),
    "pretrain_epochs": (0, 10_000),
    "batch_size": (1, 4096),
    "selected_features": (2, 4096),
    "gcn_order": (0, 32),
    "gcn_hidden": (1, 4096),
    "gcn_epochs": (1, 100_000),
}


@dataclass(frozen=True)
class Config:
    """Everything, beside the cohort, that a result depends on."""

    folds: int = 5
    seeds: int = 1
    seed: int = 0
    split: str = "patient"
    methods: tuple[str, ...] = METHODS
    positive: str | None = None
    recipe: str = "best"

    shape: tuple[int, ...] | None = None
    widths: tuple[int, ...] = (30, 60, 90, 120, 150, 150)
    epochs: int = 16
    pretrain_epochs: int = 2
    batch_size: int = 16
    learning_rate: float = 5e-4
    conv: str = "auto"

    selected_features: int = 20
    gcn_variant: str = "hidden_labels"
    gcn_order: int = 3
    gcn_hidden: int = 64
    gcn_epochs: int = 200
    gcn_learning_rate: float = 5e-3
    gcn_dropout: float = 0.1
    gcn_l2: float = 5e-4

    def __post_init__(self) -> None:
        for name in ("methods", "shape", "widths"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, tuple(getattr(self, name)))
        for name, choices in CHOICES.items():
            self._require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        for name, (least, most) in RANGES.items():
            self._require(name, least <= getattr(self, name) <= most, f"from {least} to {most}")
        for name in ("learning_rate", "gcn_learning_rate"):
            self._require(name, 0 < getattr(self, name) < inf, "above 0")
        self._require("gcn_dropout", 0 <= self.gcn_dropout < 1, "at least 0 and below 1")
        self._require("gcn_l2", 0 <= self.gcn_l2 < inf, "at least 0")
        known = bool(self.methods) and set(self.methods) <= set(METHODS)
        self._require("methods", known, f"some of {', '.join(METHODS)}")
        sized = 1 <= len(self.widths) <= 12 and all(2 <= w <= 2048 for w in self.widths)
        self._require("widths", sized, "1 to 12 channel counts, each from 2 to 2048")
        shape = PAPER_SHAPE if self.shape is None else self.shape
        fits = len(shape) == 3 and min(shape) >= 1 and 1 < prod(shape) <= MOST_VOXELS
        self._require("shape", fits, "three sizes such as 64,64,32, with at most 256^3 voxels")
        # The order in which methods are asked for does not make another study.
        object.__setattr__(self, "methods", tuple(m for m in METHODS if m in self.methods))

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(f"The setting {name} must be {wanted}; it is {getattr(self, name)}.")

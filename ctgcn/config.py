"""The settings of a study. docs/settings.md describes each."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from math import inf, prod
from typing import Any

from ctgcn.errors import InputError

PAPER_SHAPE = (64, 64, 32)
PAPER_WIDTHS = (30, 60, 90, 120, 150, 150)
PHANTOM_SHAPE = (32, 32, 16)
PHANTOM_PATIENTS = 480
MOST_VOXELS = 256**3
MOST_SWEEP_POINTS = 1000
SALIENCY_MAPS = 20
# A default that the experiment, the recipe or the cohort fills in.
AUTO: Any = None

# Settings by the stage that reads them. A stage is fitted once for equal values of its own.
STUDY = (
    *("folds", "seeds", "seed", "split", "methods", "positive", "recipe"),
    *("balance", "specificity", "covariates", "controls", "sweep", "holdout"),
)
TRAINING = (
    *("backbone", "shape", "epochs", "batch_size", "learning_rate", "conv", "precision"),
    *("augmentation", "mirrors"),
)
VOLUME = (*TRAINING, "pretrain_epochs", "lungs", "widths")
FLAT = (*TRAINING, "pretrain_epochs", "steps", "weights", "tuning", "blur")
IMAGE = tuple(dict.fromkeys((*VOLUME, *FLAT)))
FEATURES = ("reduction", "selected_features")
GRAPH = (
    *("clusters", "phenotypes", "without", "neighbours", "gcn_start", "gcn_variant", "gcn_order"),
    *("gcn_hidden", "gcn_epochs", "gcn_learning_rate", "gcn_dropout", "gcn_l2"),
)
REGIONS = (
    "rois",
    "roi_size",
    "roi_features",
    "pretrain_epochs",
    "widths",
    "batch_size",
    "learning_rate",
)
REGION_GCN = (
    *("roi_layer", "roi_edges", "roi_rule", "focal_gamma", "neighbours", "gcn_order"),
    *("gcn_hidden", "gcn_epochs", "gcn_learning_rate", "gcn_dropout", "gcn_l2"),
)
SWEEPABLE = tuple(dict.fromkeys((*IMAGE, *FEATURES, *GRAPH, *REGIONS, *REGION_GCN)))
# These change how the work is laid out, not what it is.
MACHINE = ("memory_gb", "side_by_side")

CLASSIFIERS = ("logistic", "mlp", "svm", "random_forest", "gradient_boosting")
GRAPH_METHODS = ("parisot", "gcn", "gcn_inductive")
METHODS = (
    "cnn",
    "linear",
    *CLASSIFIERS,
    "pso_svm",
    "lightgbm",
    *GRAPH_METHODS,
    "emphysema",
    "metadata",
)
VOLUME_BACKBONES = ("compact3d", "cnn3d", "resnet18", "penet")
LIGHT_BACKBONES = ("light2", "light4")
IMAGENET_BACKBONES = (
    "resnet50",
    "googlenet",
    "vgg16",
    "vgg19",
    "densenet121",
    "mobilenet_v2",
    "inception_v3",
)
EDGE_TERMS = ("features", "scores", "constant", "phenotypes", "labels", "clusters")


CHOICES = {
    "split": ("patient", "hospital", "vendor", "column"),
    "recipe": ("best", "paper"),
    "balance": ("auto", "off"),
    "backbone": (*VOLUME_BACKBONES, *LIGHT_BACKBONES, *IMAGENET_BACKBONES),
    "augmentation": ("light", "strong"),
    "mirrors": ("on", "off"),
    "tuning": ("finetune", "frozen"),
    "blur": ("smallest", "off"),
    "roi_features": ("histograms", "cnn"),
    "roi_layer": ("chebyshev", "plain", "attention"),
    "roi_edges": ("clique", "near"),
    "roi_rule": ("mean", "all", "noisy_or", "pooled"),
    "lungs": ("whole", "crop", "removed"),
    "conv": ("auto", "native", "matmul"),
    "precision": ("float32", "bfloat16"),
    "reduction": ("rfe", "rfe_row_sum", "components"),
    "gcn_start": ("prior", "scores", "levelled"),
    "gcn_variant": ("hidden_labels", "no_labels", "eq8"),
}
SUBSETS = {
    "methods": METHODS,
    "controls": ("shuffled_labels", "lungs_removed"),
    "without": EDGE_TERMS,
    "steps": ("gamma", "clahe", "lungs", "ellipse", "scales"),
}
# The least and the most of each whole number.
RANGES = {
    "folds": (2, 10_000),
    "seeds": (1, 1000),
    "seed": (0, 2**31 - 1001),
    "epochs": (1, 10_000),
    "pretrain_epochs": (0, 10_000),
    "batch_size": (1, 4096),
    "selected_features": (2, 100_000),
    "neighbours": (1, 1000),
    "slices": (1, 1000),
    "rois": (1, 2000),
    "roi_size": (3, 128),
    "gcn_order": (0, 32),
    "gcn_hidden": (1, 4096),
    "gcn_epochs": (1, 100_000),
    "side_by_side": (1, 1000),
}
POSITIVE = ("learning_rate", "gcn_learning_rate", "memory_gb")
FRACTIONS = ("gcn_dropout", "specificity")
SIZES = ("shape", "widths", "holdout")
COLUMNS = ("covariates", "clusters", "phenotypes")


@dataclass(frozen=True)
class Config:
    """Everything, beside the cohort, that a result depends on."""

    folds: int = AUTO
    seeds: int = 1
    seed: int = 0
    split: str = "patient"
    methods: tuple[str, ...] = AUTO
    positive: str | None = None
    recipe: str = "best"
    balance: str = "auto"
    specificity: float = 0.9
    covariates: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()
    sweep: Any = ()  # a mapping from settings to their values, kept as pairs
    holdout: tuple[int, ...] = ()

    backbone: str = AUTO
    shape: tuple[int, ...] = AUTO
    lungs: str = "whole"
    widths: tuple[int, ...] = AUTO
    epochs: int = AUTO
    pretrain_epochs: int = AUTO
    batch_size: int = AUTO
    learning_rate: float = AUTO
    augmentation: str = AUTO
    mirrors: str = AUTO
    conv: str = "auto"
    precision: str = "float32"

    slices: int = AUTO
    steps: tuple[str, ...] = AUTO
    weights: str = AUTO
    tuning: str = AUTO
    blur: str = AUTO

    rois: int = 50
    roi_size: int = AUTO
    roi_features: str = "histograms"
    roi_layer: str = "chebyshev"
    roi_edges: str = "clique"
    roi_rule: str = AUTO
    focal_gamma: float = 2.0

    reduction: str = AUTO
    selected_features: int = 20
    clusters: tuple[str, ...] = ("vendor",)
    phenotypes: tuple[str, ...] = ("hospital",)
    without: tuple[str, ...] = ()
    neighbours: int = AUTO
    gcn_start: str = AUTO
    gcn_variant: str = "hidden_labels"
    gcn_order: int = 3
    gcn_hidden: int = 64
    gcn_epochs: int = AUTO
    gcn_learning_rate: float = AUTO
    gcn_dropout: float = AUTO
    gcn_l2: float = AUTO
    filtering: bool = False

    memory_gb: float = AUTO
    side_by_side: int = AUTO

    def __post_init__(self) -> None:
        for name in (*SIZES, *COLUMNS, *SUBSETS):
            if (value := getattr(self, name)) is not None:
                self._set(name, (value,) if isinstance(value, str) else tuple(value))
        for name, choices in CHOICES.items():
            self.require(name, choices.__contains__, f"one of {', '.join(choices)}")
        for name, (least, most) in RANGES.items():
            self.require(name, range(least, most + 1).__contains__, f"from {least} to {most}")
        for name in POSITIVE:
            self.require(name, lambda v: 0 < v < inf, "above 0")
        for name in FRACTIONS:
            self.require(name, lambda v: 0 <= v < 1, "at least 0 and below 1")
        for name in ("gcn_l2", "focal_gamma"):
            self.require(name, lambda v: 0 <= v < inf, "at least 0")
        self.require(
            "holdout",
            lambda v: not v or (len(v) == 3 and min(v[::2]) > 0 <= v[1] and sum(v) <= 100),
            "the parts for training, validation and testing, such as 4,1,1, of at most 100 in all",
        )
        self.require(
            "holdout", lambda v: not v or self.split == "patient", "used with --split=patient"
        )
        self.require("methods", bool, f"some of {', '.join(METHODS)}")
        for name, choices in SUBSETS.items():
            self.require(name, set(choices).issuperset, f"some of {', '.join(choices)}")
            if value := getattr(self, name):  # another order does not make another study
                self._set(name, tuple(choice for choice in choices if choice in value))
        self.require(
            "widths",
            lambda v: 1 <= len(v) <= 12 and all(2 <= width <= 2048 for width in v),
            "1 to 12 channel counts, each from 2 to 2048",
        )
        self.require(
            "shape",
            lambda v: len(v) in (2, 3) and min(v) >= 1 and 1 < prod(v) <= MOST_VOXELS,
            "three sizes such as 64,64,32, or two for 2D, with at most 256^3 voxels",
        )
        self._set("sweep", tuple(self._swept(*pair) for pair in dict(self.sweep).items()))
        self.require(
            "sweep",
            lambda v: prod(len(values) for _, values in v) <= MOST_SWEEP_POINTS,
            f"at most {MOST_SWEEP_POINTS} combinations",
        )

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def require(self, name: str, holds: Any, wanted: str) -> None:
        if (value := getattr(self, name)) is not None and not holds(value):
            raise InputError(f"The setting {name} must be {wanted}; it is {spell(value)}.")

    def _swept(self, name: str, values: Iterable[Any]) -> tuple[str, tuple[Any, ...]]:
        if name not in SWEEPABLE:
            raise InputError(f"--sweep: {name!r} is not one of {', '.join(SWEEPABLE)}.")
        checked = (getattr(Config(**{name: value}), name) for value in values)
        if not (distinct := tuple(dict.fromkeys(checked))):
            raise InputError(f"--sweep: {name} has no values. Write --sweep={name}=A,B.")
        return name, distinct

    @property
    def is_flat(self) -> bool:
        return self.backbone not in VOLUME_BACKBONES

    def only(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def points(self) -> list[dict[str, Any]]:
        """Every combination of the swept values."""
        swept = dict(self.sweep)
        return [dict(zip(swept, v, strict=True)) for v in product(*swept.values()) if swept]


def spell(value: Any, joint: str = ",") -> str:
    """A setting's value as it is typed."""
    if isinstance(value, tuple | list):
        return joint.join(map(spell, value)) or "none"
    return str(value)

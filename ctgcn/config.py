"""The settings of a study. docs/settings.md describes each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from itertools import product
from math import inf, prod
from typing import Any, NamedTuple

from ctgcn.errors import InputError

PAPER_SHAPE = (64, 64, 32)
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
    *("balance", "specificity", "covariates", "controls", "sweep"),
)
IMAGE = (
    *("backbone", "shape", "lungs", "widths", "epochs", "pretrain_epochs", "batch_size"),
    *("learning_rate", "conv", "precision"),
)
FEATURES = ("reduction", "selected_features")
GRAPH = (
    *("clusters", "phenotypes", "without", "neighbours", "gcn_start", "gcn_variant", "gcn_order"),
    *("gcn_hidden", "gcn_epochs", "gcn_learning_rate", "gcn_dropout", "gcn_l2"),
)
# These change how the work is laid out, not what it is.
MACHINE = ("memory_gb", "side_by_side")

CLASSIFIERS = ("logistic", "mlp", "svm", "random_forest", "gradient_boosting")
GRAPH_METHODS = ("parisot", "gcn", "gcn_inductive")
METHODS = ("cnn", "linear", *CLASSIFIERS, *GRAPH_METHODS, "metadata")
EDGE_TERMS = ("features", "scores", "constant", "phenotypes", "labels", "clusters")


class Experiment(NamedTuple):
    settings: tuple[str, ...]
    methods: Mapping[str, tuple[str, ...]]  # each with the settings that it depends on
    paper: Mapping[str, Any]  # what AUTO stands for
    best: Mapping[str, Any]  # where --recipe=best differs


def _on_features(before: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    on_graph = dict.fromkeys(GRAPH_METHODS, before + FEATURES + GRAPH)
    return dict.fromkeys(CLASSIFIERS, before + FEATURES) | on_graph | {"metadata": ()}


_PAPER_GRAPH = {"reduction": "rfe", "gcn_start": "prior"}
EXPERIMENTS = {
    "covid_cv": Experiment(
        (*STUDY, *IMAGE, *FEATURES, *GRAPH, "filtering"),
        {"cnn": IMAGE} | _on_features(IMAGE),
        {
            "methods": ("cnn", "gcn", "gcn_inductive", "metadata"),
            "backbone": "cnn3d",
            "shape": PAPER_SHAPE,
            "epochs": 16,
            "learning_rate": 5e-4,
            **_PAPER_GRAPH,
        },
        {},
    ),
    "graph_cv": Experiment(
        (*STUDY, *FEATURES, *GRAPH, "filtering"),
        {"linear": ()} | _on_features(()),
        {"methods": ("linear", "gcn", "gcn_inductive", "metadata"), **_PAPER_GRAPH},
        {"reduction": "components", "gcn_start": "scores"},
    ),
}

CHOICES = {
    "split": ("patient", "hospital", "vendor", "column"),
    "recipe": ("best", "paper"),
    "balance": ("auto", "off"),
    "backbone": ("cnn3d", "resnet18", "penet"),
    "lungs": ("whole", "crop", "removed"),
    "conv": ("auto", "native", "matmul"),
    "precision": ("float32", "bfloat16"),
    "reduction": ("rfe", "rfe_row_sum", "components"),
    "gcn_start": ("prior", "scores"),
    "gcn_variant": ("hidden_labels", "no_labels", "eq8"),
}
SUBSETS = {
    "methods": METHODS,
    "controls": ("shuffled_labels", "lungs_removed"),
    "without": EDGE_TERMS,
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
    "gcn_order": (0, 32),
    "gcn_hidden": (1, 4096),
    "gcn_epochs": (1, 100_000),
    "side_by_side": (1, 1000),
}
POSITIVE = ("learning_rate", "gcn_learning_rate", "memory_gb")
FRACTIONS = ("gcn_dropout", "specificity")
SIZES = ("shape", "widths")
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

    backbone: str = AUTO
    shape: tuple[int, ...] = AUTO
    lungs: str = "whole"
    widths: tuple[int, ...] = (30, 60, 90, 120, 150, 150)
    epochs: int = AUTO
    pretrain_epochs: int = 2
    batch_size: int = 16
    learning_rate: float = AUTO
    conv: str = "auto"
    precision: str = "float32"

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
    gcn_epochs: int = 200
    gcn_learning_rate: float = 5e-3
    gcn_dropout: float = 0.1
    gcn_l2: float = 5e-4
    filtering: bool = False

    memory_gb: float = AUTO
    side_by_side: int = AUTO

    def __post_init__(self) -> None:
        for name in (*SIZES, *COLUMNS, *SUBSETS):
            if (value := getattr(self, name)) is not None:
                self._set(name, (value,) if isinstance(value, str) else tuple(value))
        for name, choices in CHOICES.items():
            self._require(name, choices.__contains__, f"one of {', '.join(choices)}")
        for name, (least, most) in RANGES.items():
            self._require(name, range(least, most + 1).__contains__, f"from {least} to {most}")
        for name in POSITIVE:
            self._require(name, lambda v: 0 < v < inf, "above 0")
        for name in FRACTIONS:
            self._require(name, lambda v: 0 <= v < 1, "at least 0 and below 1")
        self._require("gcn_l2", lambda v: 0 <= v < inf, "at least 0")
        self._require("methods", bool, f"some of {', '.join(METHODS)}")
        for name, choices in SUBSETS.items():
            self._require(name, set(choices).issuperset, f"some of {', '.join(choices)}")
            if value := getattr(self, name):  # another order does not make another study
                self._set(name, tuple(choice for choice in choices if choice in value))
        self._require(
            "widths",
            lambda v: 1 <= len(v) <= 12 and all(2 <= width <= 2048 for width in v),
            "1 to 12 channel counts, each from 2 to 2048",
        )
        self._require(
            "shape",
            lambda v: len(v) == 3 and min(v) >= 1 and 1 < prod(v) <= MOST_VOXELS,
            "three sizes such as 64,64,32, with at most 256^3 voxels",
        )
        self._set("sweep", tuple(self._swept(*pair) for pair in dict(self.sweep).items()))
        self._require(
            "sweep",
            lambda v: prod(len(values) for _, values in v) <= MOST_SWEEP_POINTS,
            f"at most {MOST_SWEEP_POINTS} combinations",
        )

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _require(self, name: str, holds: Any, wanted: str) -> None:
        if (value := getattr(self, name)) is not None and not holds(value):
            raise InputError(f"The setting {name} must be {wanted}; it is {spell(value)}.")

    def _swept(self, name: str, values: Iterable[Any]) -> tuple[str, tuple[Any, ...]]:
        if name not in SWEEPABLE:
            raise InputError(f"--sweep: {name!r} is not one of {', '.join(SWEEPABLE)}.")
        checked = (getattr(Config(**{name: value}), name) for value in values)
        if not (distinct := tuple(dict.fromkeys(checked))):
            raise InputError(f"--sweep: {name} has no values. Write --sweep={name}=A,B.")
        return name, distinct

    def only(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def points(self) -> list[dict[str, Any]]:
        """Every combination of the swept values."""
        swept = dict(self.sweep)
        return [dict(zip(swept, v, strict=True)) for v in product(*swept.values()) if swept]

    def resolve(self, experiment: str) -> "Config":
        """The settings with the experiment's defaults in place of AUTO."""
        known = EXPERIMENTS[experiment]
        defaults = {**known.paper, **(known.best if self.recipe == "best" else {})}
        filled = replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is AUTO})
        filled._require(
            "methods", set(known.methods).issuperset, f"some of {', '.join(known.methods)}"
        )
        return filled

    def unused(self, experiment: str) -> list[str]:
        """The settings that were changed, but which the experiment does not read."""
        read = (*EXPERIMENTS[experiment].settings, *MACHINE)
        changed = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        return [name for name in changed if name not in read]


SWEEPABLE = (*IMAGE, *FEATURES, *GRAPH)


def spell(value: Any, joint: str = ",") -> str:
    """A setting's value as it is typed."""
    if isinstance(value, tuple | list):
        return joint.join(map(spell, value)) or "none"
    return str(value)

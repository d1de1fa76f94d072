"""The experiments: the settings that each reads, its methods, and what it fills AUTO with."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

from ctgcn import config as names
from ctgcn.config import AUTO, FEATURES, GRAPH, IMAGE, REGION_GCN, REGIONS, STUDY, Config


class Experiment(NamedTuple):
    module: str  # in ctgcn.pipelines
    settings: tuple[str, ...]
    methods: Mapping[str, tuple[str, ...]]  # each with the settings that it depends on
    paper: Mapping[str, Any]
    best: Mapping[str, Any] = {}  # where --recipe=best differs


def _on_features(before: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    on_graph = dict.fromkeys(names.GRAPH_METHODS, before + FEATURES + GRAPH)
    return dict.fromkeys(names.CLASSIFIERS, before + FEATURES) | on_graph | {"metadata": ()}


# How every network was trained and scored before format 3 had these settings.
PLAIN = {"augmentation": "light", "mirrors": "off"}
_STRONG = {"augmentation": "strong", "mirrors": "on"}
_COMPACT = {**_STRONG, "widths": (16, 32, 64, 128), "learning_rate": 1e-3}
# With fewer training scans than this, the usual epochs are too few steps.
FEW_SCANS = 256
# A network is too sure of its training scans, so a correction that is learnt on them is kept small.
_SMALL_CORRECTION = {
    "reduction": "components",
    "gcn_start": "levelled",
    "gcn_epochs": 50,
    "gcn_l2": 0.02,
}
_ON_GRAPH = (*STUDY, *FEATURES, *GRAPH, "filtering")
_PAPER_GRAPH = {
    "reduction": "rfe",
    "gcn_start": "prior",
    "gcn_epochs": 200,
    "gcn_learning_rate": 5e-3,
    "gcn_dropout": 0.1,
    "gcn_l2": 5e-4,
}


def _flat(paper: Mapping[str, Any], best: Mapping[str, Any]) -> Experiment:
    usual = {"methods": ("cnn", "metadata"), "tuning": "finetune", "blur": "off", "batch_size": 16}
    return Experiment(
        "flat_cv",
        (*_ON_GRAPH, *names.FLAT, "slices"),
        {"cnn": IMAGE, "pso_svm": IMAGE} | _on_features(IMAGE),
        {**_PAPER_GRAPH, **usual, "pretrain_epochs": 0, **paper},
        best,
    )


EXPERIMENTS = {
    "covid_cv": Experiment(
        "covid_cv",
        (*_ON_GRAPH, *names.VOLUME),
        {"cnn": IMAGE} | _on_features(IMAGE),
        {
            **_PAPER_GRAPH,
            "methods": ("cnn", "gcn", "gcn_inductive", "metadata"),
            "backbone": "cnn3d",
            "shape": names.PAPER_SHAPE,
            "epochs": 16,
            "pretrain_epochs": 2,
            "batch_size": 16,
            "learning_rate": 5e-4,
        },
        {**_SMALL_CORRECTION, "backbone": "compact3d"},
    ),
    "graph_cv": Experiment(
        "graph_cv",
        _ON_GRAPH,
        {"linear": ()} | _on_features(()),
        {**_PAPER_GRAPH, "methods": ("linear", "gcn", "gcn_inductive", "metadata")},
        {"reduction": "components", "gcn_start": "scores"},
    ),
    "copd_cv": Experiment(
        "copd_cv",
        tuple(dict.fromkeys((*STUDY, *REGIONS, *REGION_GCN, *names.TRAINING, "weights"))),
        {
            "cnn": (*REGIONS, *names.TRAINING, "weights"),
            "lightgbm": (*REGIONS, "roi_rule"),
            "gcn": (*REGIONS, *REGION_GCN),
            "emphysema": (),
            "metadata": (),
        },
        {
            "methods": ("gcn", "emphysema", "metadata"),
            "roi_size": 41,
            "roi_rule": "all",
            "gcn_epochs": 400,
            "gcn_learning_rate": 1e-3,
            "gcn_dropout": 0.5,
            "gcn_l2": 5e-4,
            "backbone": "resnet50",
            "shape": (80, 320),
            "epochs": 10,
            "pretrain_epochs": 2,
            "batch_size": 16,
            "learning_rate": 5e-4,
        },
        {"roi_rule": "pooled"},
    ),
    "slices_cv": _flat(
        {"backbone": "resnet50", "steps": ("lungs", "scales"), "shape": (256, 256), "epochs": 8},
        {
            **_STRONG,
            "backbone": "densenet121",
            "steps": (),
            "shape": (224, 224),
            "epochs": 15,
        },
    ),
    "pso_svm_cv": _flat(
        {
            "methods": ("cnn", "pso_svm", "metadata"),
            "backbone": "vgg16",
            "steps": ("gamma", "ellipse"),
            "epochs": 10,
            "tuning": AUTO,
        },
        {},
    ),
    "xray_cv": _flat(
        {"backbone": "light4", "steps": (), "blur": "smallest", "epochs": 15, "batch_size": 32}, {}
    ),
}

# Where --recipe=best meant something else in workdirs of formats 1 and 2.
_EARLIER_BEST: dict[str, Mapping[str, Any]] = {
    "covid_cv": {**_PAPER_GRAPH, "backbone": "cnn3d"},
    "slices_cv": {**PLAIN, "shape": (160, 160), "epochs": 10},
}


def _fill(config: Config, defaults: Mapping[str, Any]) -> Config:
    return replace(config, **{k: v for k, v in defaults.items() if getattr(config, k) is AUTO})


def _for_backbone(config: Config) -> Config:
    """ImageNet's networks start from its weights, and are then tuned gently or not at all."""
    light = config.backbone in names.LIGHT_BACKBONES
    config = _fill(config, {"weights": "random" if light else "imagenet"})
    fresh, side = config.weights == "random", 299 if config.backbone == "inception_v3" else 224
    bold = (config.backbone, config.augmentation) == ("densenet121", "strong")
    usual = {
        "shape": (40, 80) if light else (side, side),
        "learning_rate": 1e-3 if fresh else 4e-4 if bold else 2e-4,
        "tuning": "finetune" if fresh else "frozen",
    }
    return _fill(config, usual)


def resolve(config: Config, experiment: str, trained_on: float = FEW_SCANS) -> Config:
    """The settings with the experiment's defaults in place of AUTO. Those it ignores are reset.

    `trained_on` is how many scans a fold trains on.
    """
    known = EXPERIMENTS[experiment]
    if experiment in ("graph_cv", "copd_cv") and "cnn" not in (config.methods or ()):
        config = _fill(config, {"gcn_epochs": config.epochs})  # the GCN is their one network
    config = Config(**config.only((*known.settings, *names.MACHINE)))
    config = _fill(config, known.best if config.recipe == "best" else {})
    if config.backbone == "compact3d":
        config = _fill(config, {**_COMPACT, "epochs": 64 if trained_on < FEW_SCANS else 32})
    config = _fill(config, {**PLAIN, "widths": names.PAPER_WIDTHS, **known.paper})
    config.require("methods", set(known.methods).issuperset, f"some of {', '.join(known.methods)}")
    if flat := "weights" in known.settings:
        config = _for_backbone(config)
    fitting = (
        (*names.LIGHT_BACKBONES, *names.IMAGENET_BACKBONES) if flat else names.VOLUME_BACKBONES
    )
    config.require("backbone", fitting.__contains__, f"one of {', '.join(fitting)} in {experiment}")
    wanted = "two sizes such as 224,224" if flat else "three sizes such as 64,64,32"
    config.require("shape", lambda v: len(v) == (2 if flat else 3), f"{wanted} in {experiment}")
    return config


def with_earlier_defaults(config: Config, experiment: str) -> Config:
    """What the same flags asked for in formats 1 and 2."""
    return _fill(config, _EARLIER_BEST.get(experiment, {}) if config.recipe == "best" else {})


def completed(stored: Mapping[str, Any], experiment: str) -> dict[str, Any]:
    """Stored settings, and those that came later at the paper's values, which is how they ran."""
    paper = resolve(Config(recipe="paper"), experiment)
    return paper.only(EXPERIMENTS[experiment].settings) | dict(stored)


def unused(config: Config, experiment: str) -> list[str]:
    """The settings that were changed, but which the experiment does not read."""
    read = (*EXPERIMENTS[experiment].settings, *names.MACHINE, "epochs")
    changed = (f.name for f in fields(config) if getattr(config, f.name) != f.default)
    return [name for name in changed if name not in read]

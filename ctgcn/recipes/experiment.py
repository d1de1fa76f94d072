"""Runs a recipe through the public interface: `plan_study`, its methods, `run_study`."""

from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import ctgcn
from ctgcn.data.scans.files import AnyPath
from ctgcn.errors import InputError
from ctgcn.recipes import networks, population
from ctgcn.recipes.config import Config
from ctgcn.reporting.console import Console
from ctgcn.spelling import spell
from ctgcn.study.storage import format3
from ctgcn.study.storage.workdir import read_record
from ctgcn.training.identity import identity

Methods = dict[str, "ctgcn.Method"]
DESIGN = ("folds", "seeds", "seed", "split", "holdout", "positive", "balance", "specificity")
MACHINE = ("memory_gb", "side_by_side")
SCORE_NEW_SCANS = ("cnn", "linear", "pso_svm", "gcn")


class Experiment(NamedTuple):
    """A paper's recipe. Its methods are made last: they load JAX, and a mistake should not wait."""

    name: str
    choices: tuple[str, ...]  # for `methods`
    # The cohort as this experiment takes it, and the defaults that follow from it.
    adapt: Callable[["ctgcn.Cohort", Config, Console], tuple["ctgcn.Cohort", Config]]
    defaults: Callable[[Config, float], Config]  # given how many scans a fold trains on
    inputs: Callable[[Config], Any] | None
    methods: Callable[[Config], Methods]  # those asked for, and the first model
    kept: tuple[str, ...] = SCORE_NEW_SCANS

    def resolve(self, config: Config, training_size: float = float("inf")) -> Config:
        config = self.defaults(config, training_size)
        config.require(
            "methods", set(self.choices).issuperset, f"some of {', '.join(self.choices)}"
        )
        return config

    def keep(self, made: Methods, config: Config) -> Methods:
        """For `predict`, where a scan joins the graph alone: so its gcn is the inductive fit."""
        made = made | ({"gcn": made["gcn_inductive"]} if "gcn_inductive" in made else {})
        return {n: made[n] for n in self.kept if n in made and config.methods != ("metadata",)}


class _Reading:
    """A config that notes which of its settings are read."""

    def __init__(self, config: Config, names: set[str]) -> None:
        self._config, self._names = config, names

    def __getattr__(self, name: str) -> Any:
        self._names.add(name)
        return getattr(self._config, name)


def _shareable(name: str, value: Any, config: Config) -> Any:
    """Weights are named by their content, since settings are shared and paths are not."""
    weights = name == "weights" and networks.starting_weights(replace(config, weights=value))
    return weights.name if weights else value


def _as_begun(config: Config, workdir: AnyPath | None) -> Config:
    """The command that made a finished workdir of format 3 opens it, though defaults have moved."""
    folder = Path(workdir or "").expanduser()
    if not (workdir and (folder / "config.json").exists() and (folder / "metrics.json").exists()):
        return config
    saved = read_record(folder)
    old = saved["settings"] if saved["format"] == 3 else {}
    return config.with_defaults({name: old[name] for name in format3.RENEWED if name in old})


def _variations(
    asked: Config, config: Config, make: Callable[[dict[str, Any]], Methods]
) -> Methods:
    """Each method at each point of the sweep, named by the swept settings that change it."""
    points, main = asked.points(), make({})
    made = [make(point) for point in points]
    found: Methods = {}
    for name in config.methods if points else ():
        codes = [identity(each[name]) for each in made]
        matter = [
            setting
            for setting in points[0]
            if _matters(setting, points, codes)
            or identity(make({setting: points[0][setting]})[name]) != identity(main[name])
        ]
        for point, each in zip(points, made, strict=True) if matter else ():
            changes = (f"{k}={spell(_shareable(k, point[k], config), '+')}" for k in matter)
            found[f"{name}@{' '.join(changes)}"] = each[name]
    return found


def _matters(setting: str, points: list[dict[str, Any]], codes: list[str]) -> bool:
    """Whether two points that differ in this setting alone give different methods."""
    others = [tuple(value for name, value in point.items() if name != setting) for point in points]
    return len(set(zip(others, codes, strict=True))) > len(set(others))


def _provenance(name: str, asked: Config, config: Config, read: set[str]) -> "ctgcn.Provenance":
    read |= {*DESIGN, "methods", "recipe", "controls", "sweep", "filtering"}
    settings = {
        f.name: _shareable(f.name, getattr(config, f.name), config)
        for f in fields(config)
        if f.name in read
    }
    settings["sweep"] = [(k, [_shareable(k, v, config) for v in each]) for k, each in config.sweep]
    # These stand in for a setting that is read, where that is not given.
    read |= {"epochs"} if "gcn_epochs" in read else set()
    read |= {"epochs", "gcn_epochs", "gcn_l2"} if "parisot_l2" in read else set()
    if foreign := dict(asked.sweep).keys() - read:
        raise InputError(f"--sweep={min(foreign)} does not apply to this {name} study.")
    given = (f.name for f in fields(asked) if getattr(asked, f.name) != f.default)
    unused = [setting for setting in given if setting not in (*read, *MACHINE)]
    remarks = [f"This {name} study does not use these settings: {', '.join(unused)}."] * bool(
        unused
    )
    backbones = (config.backbone or "", *dict(config.sweep).get("backbone", ()))
    return ctgcn.Provenance(name, settings, any(":" in one for one in backbones), remarks)


def run(
    experiment: Experiment,
    cohort: "ctgcn.Cohort",
    config: Config | None,
    workdir: AnyPath | None,
    quiet: bool,
    reuse: AnyPath | None = None,
) -> "ctgcn.Result":
    given = config or Config()
    cohort, asked = experiment.adapt(cohort, _as_begun(given, workdir), Console(quiet))
    if (
        cohort.feature_names
        and experiment.inputs
        and not (cohort.of_regions and experiment.name == "copd_cv")
    ):
        raise InputError(
            "This takes scans. Features go with graph_cv, and tables of regions with copd_cv."
        )
    early = [experiment.resolve(replace(asked, **point)) for point in ({}, *asked.points())]
    if "lungs_removed" in asked.controls and experiment.name != "covid_cv":
        raise InputError(f"--controls=lungs_removed does not apply to {experiment.name}.")
    for one in early:  # weights that cannot be had stop the study before any scan is read
        uses = "cnn" in one.methods or ("cnn" in experiment.kept and one.methods != ("metadata",))
        if experiment.inputs and uses and (weights := networks.starting_weights(one)):
            weights.check()
    study = ctgcn.plan_study(
        cohort,
        prepare=experiment.inputs(early[0]) if experiment.inputs else None,
        columns=[
            name for one in early for name in (*one.clusters, *one.phenotypes, *one.covariates)
        ],
        quiet=quiet,
        **{name: getattr(asked, name) for name in DESIGN},
    )
    read = set[str]()

    def resolved(point: dict[str, Any]) -> Config:
        changed = experiment.resolve(replace(asked, **point), study.training_size)
        return cast(Config, _Reading(changed, read))

    config, made = experiment.resolve(asked, study.training_size), experiment.methods(resolved({}))
    methods = {name: made[name] for name in config.methods}
    methods |= _variations(asked, config, lambda point: experiment.methods(resolved(point)))
    first = made.get("cnn", made.get("linear"))
    filtered = config.filtering and first and "parisot" in experiment.choices
    filtering = population.gcn(first, resolved({})) if filtered and first else None
    return ctgcn.run_study(
        study,
        methods,
        workdir,
        controls=config.controls,
        keep=experiment.keep(made, config),
        reuse=reuse,
        filtering=filtering,
        provenance=_provenance(experiment.name, given, config, read),
        **{name: getattr(config, name) for name in MACHINE},
    )

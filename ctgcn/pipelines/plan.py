"""Checks a study and lays out its fits, before anything is trained or written."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctgcn.config import Config, spell
from ctgcn.data.cohorts import checks
from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.columns import known_columns, require_columns, with_features
from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.cohorts.prepare import Preparation
from ctgcn.data.names import positive_class
from ctgcn.errors import InputError
from ctgcn.evaluation.decision import prior
from ctgcn.evaluation.splits import Replica, make_replicas, shuffled
from ctgcn.pipelines import inputs, links
from ctgcn.pipelines.workdir import describe_run, digest, shareable
from ctgcn.presets import EXPERIMENTS, PLAIN, resolve, unused
from ctgcn.reporting.console import Console

SHUFFLED = "shuffled_labels"
# None for a cohort of features.
Prepare = Callable[[Config], Preparation] | None


class Variant(NamedTuple):
    """The main run, a point of a sweep, or a control."""

    config: Config
    cases: Cases
    label: np.ndarray
    changes: dict[str, Any]
    control: str = ""

    @property
    def is_main(self) -> bool:
        return not self.changes and not self.control

    def suffix(self, settings: Sequence[str]) -> str:
        """What marks a method that depends on `settings`; nothing if it equals the main run's."""
        changed = [
            f"{k}={spell(shareable(k, v), '+')}" for k, v in self.changes.items() if k in settings
        ]
        if self.control and (changed or self.control == SHUFFLED):
            return f"@{self.control}"
        return f"@{' '.join(changed)}" if changed else ""


class Job(NamedTuple):
    """One replica of one variant."""

    variant: Variant
    replica: Replica

    @property
    def config(self) -> Config:
        return self.variant.config

    @property
    def target(self) -> np.ndarray:
        return self.replica.target(self.variant.label)

    @property
    def prior(self) -> np.ndarray:
        return prior(self.target, self.variant.label.max() + 1, self.config.balance)

    def key(self, stage: Any) -> np.ndarray:
        from ctgcn.training.loop import stage_key  # it loads JAX

        return stage_key(self.replica.seed, self.replica.number, stage)

    def name(self, settings: Sequence[str]) -> str:
        """The same for any two jobs on one cohort whose stage with these `settings` is the same."""
        # Without PLAIN, fits have the names under which format 2 stored them.
        pairs = self.config.only(settings).items()
        values = [shareable(name, v) for name, v in pairs if (name, v) not in list(PLAIN.items())]
        return f"{self.replica.name}-{digest(values, self.target)[:12]}"


@dataclass(frozen=True)
class Study:
    """A study that has passed every check. The main run's jobs come first."""

    cases: Cases
    columns: pd.DataFrame
    replicas: list[Replica]
    jobs: list[Job]
    config: Config  # resolved
    record: dict[str, Any]  # the content of config.json

    @property
    def positive(self) -> int:
        return self.record["classes"].index(self.config.positive)

    def depends(self, method: str) -> tuple[str, ...]:
        return EXPERIMENTS[self.record["experiment"]].methods[method]


def distinct(jobs: Iterable[Job], settings: Sequence[str]) -> dict[str, Job]:
    """By name, the first of the jobs that a stage cannot tell apart."""
    found: dict[str, Job] = {}
    for job in jobs:
        found.setdefault(job.name(settings), job)
    return found


def alike(jobs: dict[str, Job], settings: Iterable[str]) -> list[dict[str, Job]]:
    """The jobs in groups that agree in `settings`, and so can share one compiled program."""
    groups: dict[str, dict[str, Job]] = {}
    for name, job in jobs.items():
        groups.setdefault(repr(job.config.only(settings)), {})[name] = job
    return list(groups.values())


def vendor_epochs(job: Job) -> int:
    """Zero, unless the fold's training scans come from two known vendors."""
    vendors = set(job.variant.cases.table.vendor[job.replica.training]) - {""}
    return job.config.pretrain_epochs if len(vendors) > 1 else 0


def _remarks(experiment: str, asked: Config, main: Sequence[Job]) -> list[str]:
    config, scans, found = main[0].config, main[0].variant.cases.table, []
    flat = EXPERIMENTS[experiment].module == "flat_cv"
    expected = experiment == "covid_cv" or (flat and config.pretrain_epochs)
    skipped = sum(not vendor_epochs(job) for job in main)
    if skipped and config.methods != ("metadata",) and expected:
        where = "" if skipped == len(main) else f" in {skipped} of {len(main)} folds"
        why = f"{where}: the training scans have one vendor, or none"
        found.append(
            f"Vendor pre-training is skipped{why if config.pretrain_epochs else ', as asked'}."
        )
    if idle := max((~job.replica.training & ~job.replica.held_out).sum() for job in main):
        found.append(
            f"The val rows ({idle}) are neither trained on nor scored."
            if config.split not in ("hospital", "vendor")
            else f"Scans of a held-out patient at other sites (up to {idle}) are not trained on."
        )
    if config.split != "column" and (scans.split != "").any():
        found.append("The cohort's own split is not followed; --split=column would.")
    if (config.split in ("hospital", "vendor") or config.holdout) and (scans.fold != "").any():
        found.append(
            "The manifest's fold column is not followed, since another split was asked for."
        )
    if ignored := unused(asked, experiment):
        found.append(f"{experiment} does not use these settings: {', '.join(ignored)}.")
    return found


def _variations(experiment: str, config: Config) -> list[tuple[dict[str, Any], str]]:
    """The changes of each variant, and which control it is."""
    found = [({}, ""), *((point, "") for point in config.points())]
    found += [({} if name == SHUFFLED else {"lungs": "removed"}, name) for name in config.controls]
    for changes, control in found:
        if foreign := changes.keys() - set(EXPERIMENTS[experiment].settings):
            asked = f"--controls={control}" if control else f"--sweep={min(foreign)}"
            raise InputError(f"{asked} does not apply to {experiment}.")
    return found


def _require_weights(config: Config) -> None:
    """Weights that cannot be had stop the study before any scan is read."""
    used = config.methods != ("metadata",) and (config.steps is not None or "cnn" in config.methods)
    if used and config.weights not in (None, "random"):
        from ctgcn.training.pretrained import weights_file  # slow to load

        weights_file(config.backbone, config.weights)


def make_plan(
    experiment: str, cohort: Cohort, asked: Config, prepare: Prepare, console: Console
) -> Study:
    # What the labels alone can show is said before any time goes into reading.
    positive_class(checks.require_classes(entry.label for entry in cohort.entries), asked.positive)
    variations, read = _variations(experiment, asked), dict[str, Cases]()
    variants: list[Variant] = []
    for changes, control in variations:
        config = resolve(replace(asked, **changes), experiment)
        _require_weights(config)
        preparation = prepare(config) if prepare else None
        if (how := preparation.settings if preparation else "") not in read:
            read[how] = inputs.read(cohort, preparation, console)
            checks.require_trainable(read[how])
        scans = read[how].table
        if variants and list(scans.number) != list(variants[0].cases.table.number):
            raise InputError(
                f"With {control or changes}, other scans are usable than in the main run. See "
                "which with inspect, and take them out of the manifest."
            )
        label = inputs.encode(scans.label)[0]
        if control == SHUFFLED:
            label = shuffled(label, scans.group.to_numpy(int), config.seed)
        variants.append(Variant(config, read[how], label, changes, control))

    config, cases = variants[0].config, variants[0].cases
    named = [n for v in variants for n in (*v.config.clusters, *v.config.phenotypes)]
    columns = with_features(known_columns(cases), cases, [*named, *config.covariates])
    require_columns(columns, config.covariates, "covariates")
    for variant in variants if "clusters" in EXPERIMENTS[experiment].settings else ():
        links.read(columns, variant.config, required=True)
    replicas = make_replicas(cases.table, config, given=cohort.entries[0].fold is not None)
    trained_on = float(np.mean([replica.training.sum() for replica in replicas]))
    variants = [
        v._replace(config=resolve(replace(asked, **v.changes), experiment, trained_on))
        for v in variants
    ]
    jobs = [Job(variant, replica) for variant in variants for replica in replicas]
    config = replace(variants[0].config, positive=positive_class(cases.classes, config.positive))
    settings = config.only(EXPERIMENTS[experiment].settings)
    settings["sweep"] = [
        (name, [shareable(name, v) for v in values]) for name, values in config.sweep
    ]
    settings = {name: shareable(name, value) for name, value in settings.items()}
    settings["folds"] = max(replica.number for replica in replicas) + 1
    record = describe_run(experiment, settings, cases, columns) | {
        "classes": cases.classes,
        "positive": config.positive,
        "remarks": _remarks(experiment, asked, jobs[: len(replicas)]),
    }
    return Study(cases, columns, replicas, jobs, config, record)

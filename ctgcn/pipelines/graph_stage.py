"""All that works on a first model's features: reduction, classical classifiers, the graph."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ctgcn.config import CLASSIFIERS, FEATURES, GRAPH, GRAPH_METHODS, Config
from ctgcn.evaluation.classifiers import class_probabilities, classifier
from ctgcn.pipelines import links
from ctgcn.pipelines.graph_nodes import make_nodes, starting_scores, with_fallback
from ctgcn.pipelines.plan import Job, Study, alike, distinct
from ctgcn.pipelines.results import Described, Scored
from ctgcn.pipelines.workdir import PROGRESS
from ctgcn.reporting.console import Console
from ctgcn.training import checkpoints, devices, gcn, selection
from ctgcn.training.journal import Journal
from ctgcn.training.loop import Stage
from ctgcn.training.turns import Watch

COMPILED = [name for name in (*FEATURES, *GRAPH, "backbone", "widths") if name not in gcn.VALUES]
GROUPS_AT_ONCE = 8


def _as_method(config: Config, method: str) -> Config:
    """Parisot et al. 2018 link any two patients by matching phenotypes and the feature kernel."""
    if method != "parisot":
        return config
    return replace(
        config,
        phenotypes=tuple(dict.fromkeys((*config.clusters, *config.phenotypes))),
        without=("scores", "constant", "labels", "clusters"),
        gcn_variant="no_labels",
        gcn_start="prior",
    )


class GraphStage:
    """Holds each job's reduced features, so that every method works on the same ones."""

    def __init__(self, study: Study, described: Sequence[Described], workdir: Path) -> None:
        self.study, self.workdir, self.journal = study, workdir, Journal(workdir / PROGRESS)
        self.settings = study.depends("logistic")
        self.described = {
            j.name(self.settings): d for j, d in zip(study.jobs, described, strict=True)
        }
        self.reductions: dict[str, Any] = {}
        self.reduced: dict[str, np.ndarray] = {}
        self.links: dict[str, links.Links] = {}
        self.trainers: dict[str, gcn.GcnTrainer] = {}

    def reduce(self, job: Job) -> None:
        name, config = job.name(self.settings), job.config
        features, how = self.described[name].features, (config.selected_features, config.reduction)
        saved = self.journal.once(
            f"{name}-reduction", lambda: selection.select(features, job.target, *how)._asdict()
        )
        self.reductions[name] = selection.restore(saved)
        self.reduced[name] = self.reductions[name].apply(features)

    def features(self, job: Job) -> np.ndarray:
        return self.reduced[job.name(self.settings)]

    def first(self, job: Job) -> np.ndarray:
        return self.described[job.name(self.settings)].scored.scores

    def linked(self, config: Config) -> links.Links:
        if (key := repr((config.clusters, config.phenotypes, config.without))) not in self.links:
            columns = self.study.columns
            self.links[key] = links.encode(links.read(columns, config), len(columns), config)
        return self.links[key]

    def nodes(self, job: Job, method: str) -> gcn.Nodes:
        config, replica = _as_method(job.config, method), job.replica
        linked = self.linked(config)
        sends = replica.training | (replica.held_out & (method != "gcn_inductive"))
        scores = starting_scores(config, self.first(job), job.target, sends, linked.cluster)
        count = links.neighbours(linked.cluster, config)
        return make_nodes(self.features(job), scores, job.target, sends, linked, job.prior, count)

    def classify(self, method: str, job: Job) -> Scored:
        name = job.name(self.settings)

        def compute() -> dict[str, np.ndarray]:
            model = classifier(method, job.target, job.replica.seed)
            return {
                "scores": class_probabilities(model, self.features(job), job.target, len(job.prior))
            }

        return Scored(self.journal.once(f"{name}-{method}", compute)["scores"])

    def _task(self, job: Job, method: str) -> gcn.Task:
        key = job.key(Stage.GRAPH)
        patient = self.study.cases.table.group.to_numpy(np.int32)
        values = map(np.float32, job.config.only(gcn.VALUES).values())
        return gcn.Task(key, self.nodes(job, method), patient, *values)

    def _save(self, job: Job, nodes: gcn.Nodes, fit: gcn.GraphFit) -> None:
        """A new patient is scored by joining these nodes."""
        nodes = nodes._replace(scores=self.first(job).astype(np.float32))  # not yet levelled
        known = {
            n: getattr(nodes, n)[job.replica.training] for n in ("features", "scores", "target")
        }
        reduction = self.reductions[job.name(self.settings)]._asdict()
        saved = {"selection": reduction, "sigma": fit.sigma, "nodes": known}
        checkpoints.save(self.workdir / "model" / job.replica.name / "gcn", fit.params | saved)

    def fit_graphs(self, jobs: Mapping[str, Job], method: str, watch: Watch) -> dict[str, Scored]:
        """For jobs of like shapes. The model keeps the inductive fit, if there is one."""
        names, found = list(jobs), {}
        config = _as_method(jobs[names[0]].config, method)
        kept = "gcn_inductive" if "gcn_inductive" in self.study.config.methods else "gcn"
        tasks = {names[0]: self._task(jobs[names[0]], method)}
        if (key := repr(config.only(COMPILED))) not in self.trainers:
            self.trainers[key] = gcn.GcnTrainer(config, tasks[names[0]].nodes, len(jobs))
        size = GROUPS_AT_ONCE * self.trainers[key].run.width
        for group in (names[start : start + size] for start in range(0, len(names), size)):
            tasks = {name: tasks.get(name) or self._task(jobs[name], method) for name in group}
            fits = self.trainers[key].fit(
                list(tasks.values()), [f"{n}-{method}" for n in group], watch
            )
            for name, fit in zip(group, fits, strict=True):
                if method == kept and jobs[name].variant.is_main:
                    self._save(jobs[name], tasks[name].nodes, fit)
                first = self.first(jobs[name])
                scored = with_fallback(
                    fit.scores, first, self.linked(config).cluster, jobs[name].replica.training
                )
                found[name] = scored._replace(losses={method: fit.losses})
        return found


def fit(
    study: Study, described: Sequence[Described], workdir: Path, console: Console
) -> list[dict[str, Scored]]:
    """For each job, the scores of every method that was asked for."""
    stage = GraphStage(study, described, workdir)
    methods = [name for name in study.config.methods if name in (*CLASSIFIERS, *GRAPH_METHODS)]
    jobs = {method: distinct(study.jobs, study.depends(method)) for method in methods}
    found: dict[str, dict[str, Scored]] = {method: {} for method in methods}
    reduced = distinct(study.jobs, stage.settings) if methods or study.config.filtering else {}
    with console.tally("Features", len(reduced)) as progress:
        for _ in devices.on_cores(stage.reduce, reduced.values()):
            progress(1)
    # scikit-learn's MLP stops at its default number of epochs, which is what is compared.
    hushed = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
    with hushed, console.tally("Graph", sum(map(len, jobs.values()))) as progress:
        for method in methods:
            if method in GRAPH_METHODS:
                for group in alike(jobs[method], COMPILED):
                    found[method] |= stage.fit_graphs(group, method, Watch(stage.journal, progress))
                continue
            scored = devices.on_cores(partial(stage.classify, method), jobs[method].values())
            for name, one in zip(jobs[method], scored, strict=True):
                found[method][name] = one
                progress(1)
    if study.config.filtering:
        from ctgcn.pipelines.filtering import save_filtering

        save_filtering(study, stage.nodes(study.jobs[0], "gcn"), workdir)
    return [{m: found[m][job.name(study.depends(m))] for m in methods} for job in study.jobs]

"""From bags of regions to each fold's features, and the graph network on them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jraph
import numpy as np

from ctgcn.config import REGION_GCN, REGIONS, Config
from ctgcn.data.cohorts.cases import Cases
from ctgcn.graphs.regions import region_graphs
from ctgcn.imaging import texture
from ctgcn.pipelines.model import Model
from ctgcn.pipelines.plan import Job, Study, alike, distinct
from ctgcn.pipelines.results import Scored
from ctgcn.pipelines.workdir import PROGRESS
from ctgcn.reporting.console import Console
from ctgcn.training import checkpoints, cnn, devices, gcn, regions
from ctgcn.training.journal import Journal
from ctgcn.training.linear import Scaler
from ctgcn.training.loop import Stage
from ctgcn.training.turns import Watch

NEIGHBOURS = 6
# Above this, fewer replicas' features are held at once.
MANY_REGIONS = 5000
COMPILED = [name for name in (*REGIONS, *REGION_GCN) if name not in gcn.VALUES]


class Bags(NamedTuple):
    """All patients' regions, one after the other."""

    values: np.ndarray
    sizes: np.ndarray
    places: np.ndarray | None  # in millimetres
    records: np.ndarray | None  # for regions that were drawn in scans


def load(cases: Cases) -> Bags:
    parts = list(cases.volumes(range(len(cases.table))))
    joined, sizes = np.concatenate(parts), np.array(list(map(len, parts)))
    if cases.preparation:
        return Bags(joined["values"], sizes, joined["place"], joined)
    places: list[Any] = [entry.places for entry in cases.entries]
    return Bags(joined, sizes, None if places[0] is None else np.concatenate(places), None)


def emphysema_index(bags: Bags) -> np.ndarray:
    return np.asarray(bags.records)["index"][np.cumsum(bags.sizes) - 1, None]


def _cube_trainer(bags: Bags, config: Config, classes: int) -> cnn.CnnTrainer:
    config = replace(config, backbone="cnn3d", epochs=max(config.pretrain_epochs, 1))
    return cnn.CnnTrainer(np.ascontiguousarray(bags.values), config, classes, devices.count())


def _unscaled(bags: Bags, fitted: Mapping[str, Any], config: Config) -> np.ndarray:
    if "edges" in fitted:
        return texture.histograms(bags.values, fitted["edges"])
    if "cubes" in fitted:
        classes = cnn.head_size(fitted["cubes"])
        return next(_cube_trainer(bags, config, classes).embed([fitted["cubes"]], classes))[1]
    return bags.values


def fit_features(bags: Bags, job: Job, journal: Journal) -> tuple[dict[str, Any], np.ndarray]:
    """What is fitted on the training patients' regions, and every region's scaled features."""
    config, target, fitted = job.config, np.repeat(job.target, bags.sizes), dict[str, Any]()
    if bags.records is not None and config.roi_features == "cnn":
        key, rate = job.key(Stage.DIAGNOSIS), np.float32(config.learning_rate)
        classes = len(job.prior)
        task = cnn.Task(key, target, classes, config.pretrain_epochs, rate)
        trainer, name = _cube_trainer(bags, config, classes), f"{job.name(REGIONS)}-cubes"
        fitted["cubes"] = trainer.fit([task], [name], [None], Watch(journal))[0][0]
    elif bags.records is not None:
        fitted["edges"] = texture.bin_edges(bags.values[target >= 0])
    x = _unscaled(bags, fitted, config)
    scaler = Scaler.fit(x[target >= 0].astype(float))
    return fitted | {"scaler": np.stack(scaler)}, scaler.apply(x).astype(np.float32)


def make_graphs(x: np.ndarray, bags: Bags, config: Config) -> jraph.GraphsTuple:
    """Regions without places are near by their features."""
    points = x if bags.places is None else bags.places
    if config.roi_edges == "near":
        return region_graphs(x, bags.sizes, points, config.neighbours or NEIGHBOURS)
    if config.roi_layer == "attention":  # the shortcut does not hold, so the clique is spelled out
        return region_graphs(x, bags.sizes, points, max(bags.sizes.max() - 1, 1))
    return region_graphs(x, bags.sizes)


class RegionFit(NamedTuple):
    scored: Scored
    logits: np.ndarray  # of each region, for maps


def _task(job: Job, graphs: jraph.GraphsTuple) -> regions.Task:
    values = map(np.float32, job.config.only(gcn.VALUES).values())
    return regions.Task(job.key(Stage.GRAPH), graphs, job.target, *values)


def _fit_alike(
    jobs: Mapping[str, Job], positive: int, workdir: Path, watch: Watch
) -> dict[str, RegionFit]:
    names, found, trainer = list(jobs), {}, None
    first = jobs[names[0]]
    config, bags = first.config, load(first.variant.cases)
    # Features on their way through a network take the devices, one replica after the other.
    spread = map if config.roi_features == "cnn" else devices.on_cores
    size = devices.count() * (4 if bags.sizes.sum() > MANY_REGIONS else 16)
    for group in (names[start : start + size] for start in range(0, len(names), size)):
        features = list(spread(lambda name: fit_features(bags, jobs[name], watch.journal), group))
        graphs = [make_graphs(x, bags, config) for _, x in features]
        trainer = trainer or regions.RegionTrainer(config, graphs[0], len(first.prior), len(jobs))
        fits = trainer.fit(list(map(_task, map(jobs.__getitem__, group), graphs)), group, watch)
        for name, (fitted, _), (params, losses, logits, local) in zip(
            group, features, fits, strict=True
        ):
            if jobs[name].variant.is_main:
                folder = workdir / "model" / jobs[name].replica.name
                checkpoints.save(folder / "gcn", params | fitted)
            scores = regions.patient_scores(logits, bags.sizes, config.roi_rule, positive)
            found[name] = RegionFit(Scored(scores, {"gcn": losses}), local)
    return found


def fit(study: Study, workdir: Path, console: Console) -> list[RegionFit]:
    jobs, found = distinct(study.jobs, study.depends("gcn")), dict[str, RegionFit]()
    with console.tally("GCN", len(jobs)) as progress:
        for group in alike(jobs, COMPILED):
            found |= _fit_alike(
                group, study.positive, workdir, Watch(Journal(workdir / PROGRESS), progress)
            )
    return [found[job.name(study.depends("gcn"))] for job in study.jobs]


def apply(model: Model, bags: Bags, names: Sequence[str]) -> list[RegionFit]:
    """New patients, through each replica. `names` are a table's features."""
    if names:
        bags = bags._replace(values=bags.values[:, model.feature_order(names)])
    config, found = model.config, []
    for saved in model.checkpoints("gcn"):
        x = Scaler(*saved["scaler"]).apply(_unscaled(bags, saved, config)).astype(np.float32)
        graphs = make_graphs(x, bags, config)
        net = regions.network(config, graphs, len(model.classes))
        logits, local = jax.device_get(
            regions.region_logits(net, {"params": saved["params"]}, graphs)
        )
        scores = regions.patient_scores(logits, bags.sizes, config.roi_rule, model.positive)
        found.append(RegionFit(Scored(scores), local))
    return found

"""The two learned stages, for every replica: the image network, then the graph network."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from ctgcn.config import Config
from ctgcn.evaluation.splits import Replica
from ctgcn.graphs.blocks import stack_clusters
from ctgcn.pipelines.inputs import encode
from ctgcn.pipelines.model import checkpoint
from ctgcn.pipelines.study import vendor_epochs
from ctgcn.reporting.console import Console
from ctgcn.training import checkpoints, gcn
from ctgcn.training.cnn import CnnTrainer, Task
from ctgcn.training.loop import Stage, require_finite, stage_key
from ctgcn.training.replicas import use_all_cores
from ctgcn.training.selection import select

# Weights are in memory for about this many replicas at a time, however many seeds there are.
LIVE_REPLICAS = 16


class CnnFit(NamedTuple):
    scores: np.ndarray
    features: np.ndarray
    vendor_losses: np.ndarray
    losses: np.ndarray


def fit_cnns(
    scans: pd.DataFrame,
    volumes: np.ndarray,
    replicas: Sequence[Replica],
    config: Config,
    model: Path,
    console: Console,
) -> list[CnnFit]:
    """Names the vendor, saves those weights, transfers them, and learns the diagnosis."""
    use_all_cores()
    (label, classes), (vendor, vendors) = encode(scans.label), encode(scans.vendor)
    trainer = CnnTrainer(volumes, config, max(len(classes), len(vendors)), len(replicas))
    work = sum(config.epochs + vendor_epochs(scans, replica, config) for replica in replicas)
    live, fits = max(LIVE_REPLICAS, 2 * jax.local_device_count()), []

    def task(replica: Replica, stage: Stage, codes: np.ndarray, epochs: int) -> Task:
        key = stage_key(replica.seed, replica.number, stage)
        return Task(key, replica.target(codes), int(codes.max()) + 1, epochs)

    def transferred(replica: Replica, first: Task, params: object) -> object:
        if not first.epochs:
            return None
        checkpoints.save(checkpoint(model, replica, "pretrained"), params)
        return checkpoints.restore(checkpoint(model, replica, "pretrained"))

    with console.progress("CNN", work) as bar:

        def trained(epochs: float) -> None:
            bar.update(min(epochs, work - bar.n))

        for start in range(0, len(replicas), live):
            group = replicas[start : start + live]
            firsts = [task(r, Stage.VENDOR, vendor, vendor_epochs(scans, r, config)) for r in group]
            params, vendor_losses = trainer.fit(firsts, [None] * len(group), trained)
            bodies = list(map(transferred, group, firsts, params))
            seconds = [task(r, Stage.DIAGNOSIS, label, config.epochs) for r in group]
            params, losses = trainer.fit(seconds, bodies, trained)
            for i, (scores, features) in enumerate(trainer.embed(params, len(classes))):
                checkpoints.save(checkpoint(model, group[i], "cnn"), params[i])
                fits.append(CnnFit(scores, features, vendor_losses[i], losses[i]))
    return fits


def fit_gcns(
    scans: pd.DataFrame,
    cnns: Sequence[CnnFit],
    replicas: Sequence[Replica],
    config: Config,
    model: Path,
    console: Console,
) -> list[gcn.GraphFit]:
    """Selects features, builds the population graph with a cluster per vendor, and trains on it."""
    label, vendor, hospital = (encode(scans[name])[0] for name in ("label", "vendor", "hospital"))
    people = gcn.Population(stack_clusters(vendor), hospital, scans.group.to_numpy(np.int32))
    selections, graphs, fits = [], [], []
    for replica, cnn in zip(replicas, cnns, strict=True):
        key, target = stage_key(replica.seed, replica.number, Stage.GRAPH), replica.target(label)
        selections.append(select(cnn.features, target, config.selected_features))
        graphs.append(gcn.Nodes(key, selections[-1].apply(cnn.features), cnn.scores, target))
    with console.progress("GCN", len(replicas)) as bar:
        results = gcn.fitter(config, people, len(graphs))(graphs)
        for replica, selection, nodes, fit in zip(
            replicas, selections, graphs, results, strict=True
        ):
            # A new patient is scored by joining these nodes.
            known = {
                n: getattr(nodes, n)[~replica.held_out] for n in ("features", "scores", "target")
            }
            saved = {"selection": selection._asdict(), "sigma": fit.sigma, "nodes": known}
            require_finite(fit, "GCN", "gcn_learning_rate")
            checkpoints.save(checkpoint(model, replica, "gcn"), fit.params | saved)
            fits.append(fit)
            bar.update()
    return fits

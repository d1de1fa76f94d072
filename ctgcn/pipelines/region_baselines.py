"""What the COPD paper compares its network with, on the same features."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctgcn.config import REGIONS
from ctgcn.evaluation.classifiers import class_probabilities
from ctgcn.imaging.slices import resize
from ctgcn.pipelines import image_stage, region_stage
from ctgcn.pipelines.plan import Job, Study, alike, distinct
from ctgcn.pipelines.region_stage import Bags
from ctgcn.pipelines.results import Scored
from ctgcn.pipelines.workdir import PROGRESS
from ctgcn.reporting.console import Console
from ctgcn.training import regions
from ctgcn.training.cnn import CnnTrainer
from ctgcn.training.journal import Journal
from ctgcn.training.loop import Stage
from ctgcn.training.turns import Watch

# Scaled features mostly lie within this of zero.
REACH = 3


def _lightgbm(study: Study, job: Job, bags: Bags, x: np.ndarray, journal: Journal) -> Scored:
    """Trees on single regions, each with its patient's label; then the rule."""
    from lightgbm import LGBMClassifier  # it needs OpenMP, which not every machine has

    def compute() -> dict[str, np.ndarray]:
        model = LGBMClassifier(
            random_state=job.replica.seed, deterministic=True, force_col_wise=True, verbose=-1
        )
        return {
            "scores": class_probabilities(
                model, x, np.repeat(job.target, bags.sizes), len(job.prior)
            )
        }

    scores = journal.once(f"{job.name(study.depends('lightgbm'))}-lightgbm", compute)["scores"]
    rule = job.config.roi_rule.replace("pooled", "mean")
    return Scored(
        regions.patient_scores(np.log(scores.clip(1e-12)), bags.sizes, rule, study.positive)
    )


def _cnn(study: Study, job: Job, bags: Bags, x: np.ndarray, journal: Journal) -> Scored:
    """A 2D backbone on each patient's matrix of regions by features, taken as a picture."""
    config, classes = replace(job.config, pretrain_epochs=0), len(job.prior)
    matrices = np.split((x / (2 * REACH) + 0.5).clip(0, 1), np.cumsum(bags.sizes)[:-1])
    images = np.stack([resize(matrix, (config.shape[0], config.shape[1])) for matrix in matrices])
    trainer = CnnTrainer(images[..., None], config, classes, 1)
    task = image_stage.make_task(job, Stage.DIAGNOSIS, job.target, config.epochs)
    name, body = f"{job.name(study.depends('cnn'))}-cnn", image_stage.first_weights(trainer)
    ((params, losses),) = trainer.fit([task], [name], [body], Watch(journal))
    return Scored(next(trainer.embed([params], classes))[0], {"cnn": losses})


METHODS: dict[str, Callable[..., Scored]] = {"lightgbm": _lightgbm, "cnn": _cnn}


def fit(study: Study, method: str, workdir: Path, console: Console) -> list[Scored]:
    jobs, found = distinct(study.jobs, study.depends(method)), {}
    journal = Journal(workdir / PROGRESS)
    with console.tally(method, len(jobs)) as progress:
        for group in alike(jobs, REGIONS):
            bags = region_stage.load(next(iter(group.values())).variant.cases)
            for name, job in group.items():
                x = region_stage.fit_features(bags, job, journal)[1]
                found[name] = METHODS[method](study, job, bags, x, journal)
                progress(1)
    return [found[job.name(study.depends(method))] for job in study.jobs]

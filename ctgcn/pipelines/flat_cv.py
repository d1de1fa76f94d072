"""The one 2D pipeline: images -> preparation -> backbone -> softmax, swarm-tuned SVM or GCN.

`slices_cv`, `pso_svm_cv` and `xray_cv` are its presets.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ctgcn.config import Config
from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.cohorts.images import as_images
from ctgcn.data.scans.files import AnyPath
from ctgcn.data.synthetic.phantom import with_flat_phantoms
from ctgcn.pipelines import covid_cv, inputs, study
from ctgcn.pipelines.model import Model
from ctgcn.pipelines.plan import Study
from ctgcn.pipelines.results import Outcome, Result, Scored
from ctgcn.reporting.console import Console

prepare, explain = inputs.images, covid_cv.explain


def _train(plan: Study, workdir: Path, console: Console) -> Outcome:
    # JAX loads only now, so a mistake in the input is answered without waiting for it.
    from ctgcn.pipelines import graph_stage, image_stage, svm_stage

    images = image_stage.fit(plan, workdir, console)
    svms = svm_stage.fit(plan, images, workdir, console)
    graphs = graph_stage.fit(plan, images, workdir, console)
    return [{"cnn": a.scored} | b | c for a, b, c in zip(images, svms, graphs, strict=True)]


def score(model: Model, cases: Cases, columns: pd.DataFrame) -> dict[str, Sequence[Scored]]:
    """New images, by method and replica."""
    from ctgcn.pipelines import graph_nodes, image_stage, svm_stage

    images = image_stage.apply(model, cases)
    heads = svm_stage.apply(model, images) | graph_nodes.attach(model, images, columns)
    return {"cnn": [image.scored for image in images]} | heads


def _by_classes(config: Config, classes: int) -> Config:
    """As in the paper, more classes get more network."""
    if config.recipe == "paper":
        return replace(config, backbone="light2" if classes == 2 else "light4")
    if classes == 2:
        return config
    return replace(config, shape=config.shape or (64, 64), epochs=config.epochs or 30)


def _run(
    preset: str,
    cohort: Cohort,
    config: Config | None,
    workdir: AnyPath | None,
    quiet: bool,
    reuse: AnyPath | None,
) -> Result:
    config, console = config or Config(), Console(quiet)
    phantoms = with_flat_phantoms(cohort, radiographs=preset == "xray_cv")
    if phantoms is not cohort and not (
        config.backbone or config.weights or {"backbone", "weights"} & dict(config.sweep).keys()
    ):
        console.say(
            "The synthetic phantom runs on a light network, to be quick and download nothing."
        )
        config = replace(config, backbone="light4", shape=config.shape or (64, 64))
    if preset == "xray_cv" and not config.backbone and "backbone" not in dict(config.sweep):
        config = _by_classes(config, len({entry.label for entry in cohort.entries} - {""}))
    images = as_images(cohort, config.slices) if phantoms is cohort else phantoms
    return study.run(preset, images, config, workdir, console, prepare, _train, reuse)


def slices_cv(
    cohort: Cohort,
    config: Config | None = None,
    workdir: AnyPath | None = None,
    quiet: bool = False,
    reuse: AnyPath | None = None,
) -> Result:
    """As `covid_cv`, for CT slices: a lung mask, three scales as RGB, a fine-tuned backbone."""
    return _run("slices_cv", cohort, config, workdir, quiet, reuse)


def pso_svm_cv(
    cohort: Cohort,
    config: Config | None = None,
    workdir: AnyPath | None = None,
    quiet: bool = False,
    reuse: AnyPath | None = None,
) -> Result:
    """As `covid_cv`, for CT slices: an ellipse, gamma, VGG features, a swarm-tuned SVM."""
    return _run("pso_svm_cv", cohort, config, workdir, quiet, reuse)


def xray_cv(
    cohort: Cohort,
    config: Config | None = None,
    workdir: AnyPath | None = None,
    quiet: bool = False,
    reuse: AnyPath | None = None,
) -> Result:
    """As `covid_cv`, for radiographs: a light ConvNet, and blurred copies of a rare class."""
    return _run("xray_cv", cohort, config, workdir, quiet, reuse)

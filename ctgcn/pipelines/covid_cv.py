"""The main job: scans -> vendor pre-training -> 3D-CNN -> feature selection -> population GCN."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ctgcn.config import Config
from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.scans.files import AnyPath
from ctgcn.pipelines import inputs, study
from ctgcn.pipelines.model import Model
from ctgcn.pipelines.plan import Study
from ctgcn.pipelines.results import Outcome, Result, Scored
from ctgcn.reporting.console import Console

prepare = inputs.volumes


def _train(plan: Study, workdir: Path, console: Console) -> Outcome:
    # JAX loads only now, so a mistake in the input is answered without waiting for it.
    from ctgcn.pipelines import graph_stage, image_stage

    images = image_stage.fit(plan, workdir, console)
    graphs = graph_stage.fit(plan, images, workdir, console)
    return [{"cnn": image.scored} | graph for image, graph in zip(images, graphs, strict=True)]


def score(model: Model, cases: Cases, columns: pd.DataFrame) -> dict[str, Sequence[Scored]]:
    """New scans, by method and replica."""
    from ctgcn.pipelines import graph_nodes, image_stage

    images = image_stage.apply(model, cases)
    return {"cnn": [image.scored for image in images]} | graph_nodes.attach(model, images, columns)


def explain(
    model: Model, cases: Cases, calls: pd.Series, drawn: Sequence[int], workdir: Path
) -> None:
    """`calls` has each scored scan's predicted class."""
    if drawn:
        from ctgcn.pipelines import saliency

        saliency.explain(model, cases, calls, drawn, workdir)


def covid_cv(
    cohort: Cohort,
    config: Config | None = None,
    workdir: AnyPath | None = None,
    quiet: bool = False,
    reuse: AnyPath | None = None,
) -> Result:
    """Cross-validates the method on a cohort, and writes the workdir.

    A workdir that already holds this run is read if it has finished, and else carried on.
    `reuse` names an earlier workdir whose image networks need not be trained again.

    Raises:
        InputError: before any training, if the cohort, settings or workdir will not do.
    """
    console = Console(quiet)
    config = inputs.with_shape(cohort, config or Config(), console)
    return study.run("covid_cv", cohort, config, workdir, console, prepare, _train, reuse)

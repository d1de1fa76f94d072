"""The graph stage on a user's own features: a linear model -> reduction -> population GCN."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ctgcn.config import Config
from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.scans.files import AnyPath
from ctgcn.data.synthetic.phantom import with_phantom_features
from ctgcn.errors import InputError
from ctgcn.pipelines import inputs, study
from ctgcn.pipelines.model import Model
from ctgcn.pipelines.plan import Study
from ctgcn.pipelines.results import Outcome, Result, Scored
from ctgcn.reporting.console import Console


def _train(plan: Study, workdir: Path, console: Console) -> Outcome:
    # JAX loads only now, so a mistake in the input is answered without waiting for it.
    from ctgcn.pipelines import graph_stage, linear_stage

    linear = linear_stage.fit(plan, inputs.load(plan.cases), workdir, console)
    graphs = graph_stage.fit(plan, linear, workdir, console)
    return [{"linear": first.scored} | graph for first, graph in zip(linear, graphs, strict=True)]


def score(model: Model, cases: Cases, columns: pd.DataFrame) -> dict[str, Sequence[Scored]]:
    """New patients, by method and replica."""
    from ctgcn.pipelines import graph_nodes, linear_stage

    linear = linear_stage.apply(
        model, inputs.load(cases)[:, model.feature_order(cases.cohort.feature_names)]
    )
    return {"linear": [first.scored for first in linear]} | graph_nodes.attach(
        model, linear, columns
    )


def graph_cv(
    cohort: Cohort,
    config: Config | None = None,
    workdir: AnyPath | None = None,
    quiet: bool = False,
) -> Result:
    """As `covid_cv`, for a cohort that was opened with `features`."""
    if cohort.of_regions:
        raise InputError(
            "This looks like a table of regions. Use copd_cv; or, if each row is a scan, open it "
            "with regions=False."
        )
    cohort = with_phantom_features(cohort)
    return study.run("graph_cv", cohort, config or Config(), workdir, Console(quiet), None, _train)

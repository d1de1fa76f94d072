"""COPD: scans -> lung mask -> regions -> texture -> a graph for each patient -> GCN -> rule."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from ctgcn.config import Config
from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.cohorts.prepare import Preparation
from ctgcn.data.scans.files import AnyPath
from ctgcn.data.synthetic.phantom import with_emphysema
from ctgcn.errors import InputError
from ctgcn.imaging.regions import scan_regions
from ctgcn.pipelines import study
from ctgcn.pipelines.model import Model
from ctgcn.pipelines.plan import Study
from ctgcn.pipelines.results import Outcome, Result, Scored
from ctgcn.reporting.console import Console

PHANTOM_ROI_SIZE = 11
DRAWN = 8


def prepare(config: Config) -> Preparation:
    how = {"count": config.rois, "size": config.roi_size, "features": config.roi_features}
    return Preparation(partial(scan_regions, **how), f"regions {how}", picture=None)  # type: ignore[arg-type]


def _train(plan: Study, workdir: Path, console: Console) -> Outcome:
    # JAX loads only now, so a mistake in the input is answered without waiting for it.
    from ctgcn.pipelines import linear_stage, region_baselines, region_maps, region_stage

    methods, found = plan.config.methods, dict[str, Sequence[Scored]]()
    if "gcn" in methods:
        fits = region_stage.fit(plan, workdir, console)
        found["gcn"] = [fit.scored for fit in fits]
    for method in (name for name in methods if name in region_baselines.METHODS):
        found[method] = region_baselines.fit(plan, method, workdir, console)
    bags = region_stage.load(plan.cases)
    if "emphysema" in methods:
        index = region_stage.emphysema_index(bags)
        found["emphysema"] = [one.scored for one in linear_stage.fit(plan, index, workdir, console)]
    if "gcn" in methods:
        ill, scores = np.zeros(bags.sizes.sum()), np.full(len(bags.sizes), np.nan)
        for replica, fit in zip(plan.replicas, fits, strict=False):
            if replica.seed == plan.config.seed:
                own = np.repeat(replica.held_out, bags.sizes)
                ill[own] = softmax(fit.logits[own], 1)[:, plan.positive]
                scores[replica.held_out] = fit.scored.scores[replica.held_out, plan.positive]
        ranked = np.argsort(-scores)[: np.isfinite(scores).sum()]
        drawn = ranked[np.unique(np.linspace(0, len(ranked) - 1, DRAWN).astype(int))]
        region_maps.save_regions(
            workdir, plan.cases, bags, ill, np.isfinite(scores), list(drawn), plan.config.roi_size
        )
    return [{method: each[i] for method, each in found.items()} for i in range(len(plan.jobs))]


def score(model: Model, cases: Cases, columns: pd.DataFrame) -> dict[str, Sequence[Scored]]:
    """New patients, by method and replica."""
    from ctgcn.pipelines import linear_stage, region_stage

    bags = region_stage.load(cases)
    fits = region_stage.apply(model, bags, cases.cohort.feature_names)
    found: dict[str, Sequence[Scored]] = {"gcn": [fit.scored for fit in fits]}
    if "emphysema" in model.config.methods:
        found["emphysema"] = [
            one.scored for one in linear_stage.apply(model, region_stage.emphysema_index(bags))
        ]
    return found


def explain(
    model: Model, cases: Cases, calls: pd.Series, drawn: Sequence[int], workdir: Path
) -> None:
    from ctgcn.pipelines import region_maps, region_stage

    bags, positive = region_stage.load(cases), model.positive
    fits = region_stage.apply(model, bags, cases.cohort.feature_names)
    ill = np.mean([softmax(fit.logits, 1)[:, positive] for fit in fits], 0)
    scored = cases.table.index.isin(calls.index)
    region_maps.save_regions(workdir, cases, bags, ill, scored, drawn, model.config.roi_size)


def _for_cohort(config: Config, cohort: Cohort) -> Config:
    swept = dict(config.sweep)
    rules = {config.roi_rule, *swept.get("roi_rule", ())}
    if rules & {"all", "noisy_or"} and len({entry.label for entry in cohort.entries} - {""}) > 2:
        raise InputError("The rules all and noisy_or need two classes. Use --roi_rule=mean.")
    if not cohort.feature_names:
        return config
    if not cohort.of_regions:
        raise InputError("copd_cv takes scans, or as --data a table with a row for each region.")
    if "emphysema" in (config.methods or ()) or "cnn" in (
        config.roi_features,
        *swept.get("roi_features", ()),
    ):
        raise InputError("The emphysema index and --roi_features=cnn need scans, not a table.")
    return replace(config, methods=config.methods or ("gcn", "metadata"))


def copd_cv(
    cohort: Cohort,
    config: Config | None = None,
    workdir: AnyPath | None = None,
    quiet: bool = False,
) -> Result:
    """As `covid_cv`, for chest CT in Hounsfield units or a table of region features."""
    config, phantoms = _for_cohort(config or Config(), cohort), with_emphysema(cohort)
    if phantoms is not cohort:  # their voxels are five times as wide as a scanner's
        config = replace(config, roi_size=config.roi_size or PHANTOM_ROI_SIZE)
    how = None if cohort.feature_names else prepare
    return study.run("copd_cv", phantoms, config, workdir, Console(quiet), how, _train)

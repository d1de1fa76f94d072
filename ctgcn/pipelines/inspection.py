"""`inspect`: says what is in a cohort and what is wrong with it, without training."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ctgcn.config import PAPER_SHAPE, Config
from ctgcn.data.cohorts import checks
from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.cohorts.columns import known_columns
from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.cohorts.images import as_images, is_flat
from ctgcn.data.scans.files import AnyPath
from ctgcn.errors import InputError
from ctgcn.evaluation.splits import make_replicas
from ctgcn.pipelines import inputs
from ctgcn.pipelines.workdir import claim, describe_run
from ctgcn.reporting import cohort as description
from ctgcn.reporting import store
from ctgcn.reporting.console import Console
from ctgcn.reporting.tables import as_text, screening_rows

CONTACT_SHEET = 32
FLAT_SHAPE = (128, 128)
TELLING_AUC = 0.8


@dataclass(frozen=True)
class Inspection:
    workdir: Path
    summary: dict[str, Any]
    scans: pd.DataFrame
    excluded: pd.DataFrame


def _obstacles(cases: Cases, config: Config) -> list[str]:
    """What would stop training, beside unusable scans. It may name files, so it stays local."""
    usable = replace(cases, problems=())
    if usable.table.empty:
        return []
    try:
        checks.require_trainable(usable)
        make_replicas(cases.table, config, given=cases.cohort.entries[0].fold is not None)
    except InputError as error:
        return [str(error)]
    return []


def _spread(table: pd.DataFrame) -> list[int]:
    """Rows for the contact sheet, taken in turn from each class, vendor and kind of values."""
    turn = table.groupby(["label", "vendor", "hounsfield"]).cumcount()
    return list(
        table.loc[turn.sort_values(kind="stable").index[:CONTACT_SHEET]]
        .sort_values(["label", "number"])
        .index
    )


def inspect_cohort(
    cohort: Cohort,
    config: Config | None = None,
    workdir: AnyPath | None = None,
    quiet: bool = False,
) -> Inspection:
    """Reads a cohort as `covid_cv` would, and reports its problems instead of stopping at them."""
    config, console = config or Config(), Console(quiet)
    preparation = None
    if flat := not cohort.feature_names and is_flat(cohort):
        cohort, config = (
            as_images(cohort, None),
            replace(config, shape=FLAT_SHAPE, steps=config.steps or ()),
        )
        preparation = inputs.images(config)
    elif not cohort.feature_names:
        config = inputs.with_shape(cohort, config, console)
        config.require("shape", lambda v: len(v) == 3, "three sizes for volumes")
        preparation = inputs.volumes(config)
    cases = inputs.read(cohort, preparation, console)
    columns = known_columns(cases) if len(cases.table) else pd.DataFrame()
    # These are slow to load, and a mistake in the input should not wait for them.
    from ctgcn.evaluation.baseline import screen
    from ctgcn.reporting.report import write_inspection_report

    summary = description.summarise(cases)
    screenable = 2 <= len(cases.classes) <= checks.MOST_CLASSES
    summary["screening"] = screen(columns.to_dict("list"), cases.table) if screenable else []
    if telling := [
        row["column"] for row in summary["screening"] if max(row["by_class"]) >= TELLING_AUC
    ]:
        summary["warnings"].append(
            f"Each of these alone tells the label with an AUC of {TELLING_AUC} or more: "
            f"{', '.join(telling)}. A result may reflect them, not the disease."
        )
    if clashes := len(checks.conflicts(cases)):
        summary["warnings"].append(f"Duplicates with conflicting labels: {clashes}.")

    description.announce(cases, summary, console)
    for first, copy in cases.duplicates:
        console.say(f"Duplicate: {cases.table.id[first]} and {cases.table.id[copy]}")
    for rows in filter(None, (summary["counts"], summary["geometry"])):
        console.table(rows)
    if summary["screening"]:
        console.table(as_text(screening_rows(summary["screening"], cases.classes)))
    for obstacle in _obstacles(cases, config):
        console.say(f"Training would stop: {obstacle}")

    record = describe_run("inspect", {"shape": config.shape or PAPER_SHAPE}, cases, columns)
    with claim(workdir, cohort.name, record) as folder:
        description.save(cases, summary, folder)
        shown = _spread(cases.table) if "hounsfield" in cases.table else []
        titles = [f"{cases.table.number[row]}: {cases.table.label[row]}" for row in shown]
        write_inspection_report(folder, list(cases.volumes(shown)), titles, flat)
        console.say(f"Report: {folder / 'report.html'}")
        tables = (store.read_csv(folder / name) for name in ("scans.csv", "excluded.csv"))
        return Inspection(folder, summary, *tables)

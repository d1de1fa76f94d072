"""report.html: one self-contained page, without paths or ids."""

import base64
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from ctgcn.reporting import figures, store
from ctgcn.reporting.console import metrics_rows, screening_rows


def _render(workdir: Path, template: str, drawn: dict[str, Figure], **content: Any) -> None:
    cohort, config = (store.read_json(workdir / name) for name in ("cohort.json", "config.json"))
    pictures = {}
    for name, figure in drawn.items():
        path = workdir / "figures" / f"{name}.png"
        figures.save(figure, path, cohort["synthetic"])
        pictures[name] = base64.b64encode(path.read_bytes()).decode()
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("ctgcn.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = pages.get_template(template).render(
        content, cohort=cohort, config=config, pictures=pictures
    )
    store.write_text(workdir / "report.html", page)


def write_study_report(workdir: Path) -> None:
    config, metrics = (store.read_json(workdir / name) for name in ("config.json", "metrics.json"))
    predictions = store.read_csv(workdir / "predictions.csv")
    losses = store.read_csv(workdir / "training.csv")
    with figures.style():
        drawn = {
            "roc": figures.roc(predictions, config["classes"], config["positive"]),
            "confusion": figures.confusion(predictions, config["classes"]),
        }
        if len(losses):
            drawn["training"] = figures.training(losses)
        _render(workdir, "study.html", drawn, metrics=metrics_rows(metrics))


def write_inspection_report(workdir: Path, volumes: list[Any], titles: list[str]) -> None:
    cohort = store.read_json(workdir / "cohort.json")
    with figures.style():
        drawn = {"contact_sheet": figures.contact_sheet(volumes, titles)} if volumes else {}
        if cohort["screening"]:
            drawn["screening"] = figures.screening(cohort["screening"])
        screening = screening_rows(cohort["screening"], list(cohort["classes"]))
        _render(workdir, "inspection.html", drawn, screening=screening)

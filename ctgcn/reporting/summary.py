"""A study's findings in sentences, for the terminal and the top of the report."""

from collections.abc import Sequence

import numpy as np

from ctgcn.reporting import tables
from ctgcn.reporting.console import Console
from ctgcn.reporting.tables import Saved

NO_PAIRS = (
    "There is no AUC: no fold holds out scans of {}, and the scores of different folds' models "
    "cannot be ranked together. The other metrics are biased low, since each fold's held-out "
    "class is the rarer for it in training. Use fewer, larger folds."
)
VERDICTS = {
    "better": "{method} is better than {against}",
    "worse": "{method} is worse than {against}",
    "not significant": "No significant difference between {method} and {against}",
}


def verdicts(differences: Sequence[Saved], analysis: Saved) -> list[str]:
    """Each rests on the site AUC, which a site's class mix cannot raise."""
    found, several = [], analysis["sites"] > 1
    for one in differences:
        if one["verdict"] in VERDICTS:
            size = tables.text(one["metrics"]["site_auc"] | {"signed": True})
            measure = "AUC within sites" if several else "AUC"
            verdict = VERDICTS[one["verdict"]].format(**one)
            found.append(f"{verdict}: the paired difference in {measure} is {size}.")
        else:
            found.append(
                f"{one['method']} and {one['against']} are not compared: too few patients of "
                f"different classes share a fold{' and a site' * several}."
            )
    return found


def _corrections(analysis: Saved) -> list[str]:
    kept = [
        row["kept"]
        for row in analysis.get("corrections", [])
        if row["method"] == analysis["headline"]
    ]
    if not kept:
        return []
    name, used = analysis["headline"], np.count_nonzero(kept)
    if not used:
        return [f"No fold kept any of {name}'s correction: it did not help in validation."]
    return [
        f"{used} of {len(kept)} folds kept some of {name}'s correction. "
        f"Over all folds, {np.mean(kept):.0%} of it was kept."
    ]


def finding(config: Saved, metrics: Saved, analysis: Saved) -> list[str]:
    """Whether the main method, or else each other, beats the baseline; or why there is no AUC."""
    if not metrics or "headline" not in analysis:
        return []
    plain = [one for one in analysis["differences"] if "@" not in one["method"]]
    main = [one for one in plain if one["method"] == analysis["headline"]]
    others = [one for one in plain if one["method"] != "metadata"]
    if "auc" in metrics[analysis["headline"]]:
        return verdicts(main or others, analysis) + _corrections(analysis)
    if config["experiment"] == "predict":
        return ["There is no AUC, since the labelled scans are of one class."]
    return [
        NO_PAIRS.format(
            "both classes" if len(config["classes"]) == 2 else "each class beside another"
        )
    ]


def print_results(config: Saved, metrics: Saved, analysis: Saved, console: Console) -> None:
    def show(heading: str, rows: tables.Rows) -> None:
        if len(rows) > 1:
            console.say(heading)
            console.table(tables.as_text(rows))

    if metrics:
        kind = "external validation" if config["experiment"] == "predict" else "held-out results"
        title = f"SYNTHETIC {kind}" if config["synthetic"] else kind.capitalize()
        title = f"\n{title}, with 95% patient-level intervals. For research, not diagnosis."
        show(title, tables.main_rows(metrics, analysis, config))
        show("Your own metrics:", tables.metrics_rows(metrics, analysis["own_metrics"], config))
        show("Each class against the rest:", tables.class_rows(analysis["by_class"]))
        show(f"Each held-out {analysis['held_out_site']}:", tables.site_rows(analysis, config))
        for name, meaning in analysis["description"].get("summaries", {}).items():
            if name.startswith("gcn"):  # what that means differs between the experiments
                console.say(f"{name} {meaning}.")
    for line in finding(config, metrics, analysis) + analysis.get("remarks", []):
        console.say(line)
    for warning in analysis.get("warnings", []):
        console.say(f"WARNING: {warning}")
    show(
        "\nAmong scans that agree in such a column:", tables.within_rows(analysis.get("within", []))
    )

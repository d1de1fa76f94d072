"""Says in plain words when something other than the disease may explain a result."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctgcn.evaluation.metrics import Intervals

NEARLY = 0.05
GIVEAWAY_AUC = 0.9
LEAST_AUC = 0.6
VERDICT = "The result may reflect the source, not the disease."


def _beyond_chance(scans: pd.DataFrame) -> dict[str, float]:
    """For each class, an AUC that a useless column seldom reaches: three standard errors up."""
    inside = scans.groupby("label").group.nunique()
    outside = np.maximum(scans.group.nunique() - inside, 1)
    error = np.sqrt((inside + outside + 1) / (12 * inside * outside))
    return dict((0.5 + 3 * error).clip(LEAST_AUC, 0.99))


def source_warnings(
    metrics: Mapping[str, Intervals],
    model: str | None,
    screened: Sequence[Mapping[str, Any]],
    scans: pd.DataFrame,
) -> list[str]:
    """`model` names the method to beat. Without one, only giveaways are told."""
    bars = _beyond_chance(scans)
    aucs = {name: found["auc"]["value"] for name, found in metrics.items() if "auc" in found}
    rivals = {row["column"]: row["auc"] for row in screened}
    if "metadata" in aucs:
        rivals = {"the metadata baseline": aucs["metadata"]} | rivals
    found = []
    if model in aucs:
        bar = max(aucs[model] - NEARLY, float(np.mean(list(bars.values()))))
        if close := [f"{name} (AUC {auc:.2f})" for name, auc in rivals.items() if auc >= bar]:
            found.append(
                f"Without seeing an image, {_some(close)} nearly matches or beats {model} "
                f"(AUC {aucs[model]:.2f}). {VERDICT}"
            )
    if found and len(bars) == 2:  # with two classes, a giveaway is among those already
        return found
    for index, (name, bar) in enumerate(bars.items()):
        each = ((row["column"], row["by_class"][index]) for row in screened)
        if telling := [f"{c} (AUC {v:.2f})" for c, v in each if v >= max(bar, GIVEAWAY_AUC)]:
            what = "the label" if len(bars) == 2 else f"the class {name}"
            found.append(f"On its own, {_some(telling)} gives away {what}. {VERDICT}")
        if len(bars) == 2:
            break
    return found


def _some(names: Sequence[str]) -> str:
    shown = [*names[:5], f"{len(names) - 5} more"] if len(names) > 6 else names
    return shown[0] if len(shown) == 1 else f"each of {', '.join(shown[:-1])} and {shown[-1]}"

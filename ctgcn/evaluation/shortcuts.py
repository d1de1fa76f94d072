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
    found, named = [], set[str]()
    for index, (name, bar) in enumerate(list(bars.items())[: 1 if len(bars) == 2 else None]):
        each = {row["column"]: row["by_class"][index] for row in screened}
        if telling := {
            column: auc for column, auc in each.items() if auc >= max(bar, GIVEAWAY_AUC)
        }:
            what = (
                f"whether a scan is {' or '.join(bars)}" if len(bars) == 2 else f"the class {name}"
            )
            found.append(f"On its own, {_some(telling)} gives away {what}.")
            named |= telling.keys()
    if model in aucs:
        bar = max(aucs[model] - NEARLY, float(np.mean(list(bars.values()))))
        if close := {name: auc for name, auc in rivals.items() if auc >= bar and name not in named}:
            rivalled = f"{model} (AUC {aucs[model]:.2f})"
            found.append(f"Without an image, {_some(close)} nearly matches or beats {rivalled}.")
    return [" ".join([*found, VERDICT])] if found else []


def _some(aucs: Mapping[str, float]) -> str:
    names = [f"{name} (AUC {auc:.2f})" for name, auc in aucs.items()]
    shown = [*names[:5], f"{len(names) - 5} more"] if len(names) > 6 else names
    return shown[0] if len(shown) == 1 else f"each of {', '.join(shown[:-1])} and {shown[-1]}"

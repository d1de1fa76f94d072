"""predictions.csv, for a study and for new scans alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ctgcn.evaluation.decision import decide
from ctgcn.pipelines.results import Scored
from ctgcn.reporting import store

FALLBACK = "unseen cluster"


def prediction_rows(
    scans: pd.DataFrame, classes: Sequence[str], scored: Scored, prior: np.ndarray, **cells: Any
) -> pd.DataFrame:
    """Every scan's row of predictions.csv. `cells` are its seed, fold, method and label."""
    scores = np.asarray(scored.scores, float)
    rows = scans[["id", "patient"]].assign(
        **cells, predicted=np.array(classes)[decide(scores, prior)]
    )
    rows = rows.join(pd.DataFrame(scores, columns=classes).add_prefix("p_"))
    return rows.assign(
        fallback="" if scored.fallback is None else np.where(scored.fallback, FALLBACK, "")
    )


def save_predictions(workdir: Path, rows: pd.DataFrame) -> list[str]:
    """Writes the table, and returns what a reader should know of it."""
    marked = rows.index[rows.fallback != ""].nunique()
    store.write_csv(workdir / "predictions.csv", rows if marked else rows.drop(columns="fallback"))
    remark = (
        f"For {marked} of {rows.index.nunique()} scans the graph has no training scan of their "
        "cluster (by default, their vendor). They keep the score that the graph starts from, and "
        "are marked in predictions.csv."
    )
    return [remark] if marked else []

"""How well the label can be told without looking at a pixel."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from ctgcn.data.names import known
from ctgcn.evaluation.metrics import weighted_auc
from ctgcn.evaluation.splits import Replica

KNOTS = 6
DAY_FIRST, MONTH_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"), ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y")
DATE_FORMATS = (
    "ISO8601",
    "%d.%m.%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%b %d, %Y",
    *DAY_FIRST,
    *MONTH_FIRST,
)


def _encode(column: pd.Series, training: np.ndarray) -> sparse.csr_array:
    """Text is one-hot. A number is its rank among the training rows, shared between two knots."""
    if column.dtype.kind != "f":
        text = column.to_numpy(object)[:, None]
        encoder = OneHotEncoder(handle_unknown="ignore").fit(text[training])
        return sparse.csr_array(encoder.transform(text))
    values, missing = column.to_numpy(), column.isna().to_numpy()
    seen = np.sort(values[training & ~missing])
    rank = (np.searchsorted(seen, values) + np.searchsorted(seen, values, "right")) / 2
    place = rank / max(len(seen), 1) * (KNOTS - 1)
    shares = np.maximum(1 - np.abs(place[:, None] - np.arange(KNOTS)), 0)
    return sparse.csr_array(np.column_stack([shares * ~missing[:, None], missing]))


def metadata_scores(columns: pd.DataFrame, target: np.ndarray) -> np.ndarray:
    """Class probabilities for all rows, by logistic regression on those with a `target`."""
    training = target >= 0
    x = sparse.hstack([_encode(column, training) for _, column in columns.items()], "csr")
    return LogisticRegression(max_iter=1000).fit(x[training], target[training]).predict_proba(x)


def interpret(cells: Sequence[str]) -> tuple[str, pd.Series]:
    """A column as dates, numbers or categories, and which of them it is."""
    text = pd.Series([known(cell).casefold() for cell in cells])
    given = text.where(text != "")
    if given.dropna().str.contains(r"^\d{8}$|\w[-/. ]\w+,?[-/. ]\d").all():
        tried = (pd.to_datetime(given, format=f, errors="coerce", utc=True) for f in DATE_FORMATS)
        fitting = [dates for dates in tried if dates.count() == given.count()]
        if any(not dates.equals(fitting[0]) for dates in fitting):
            return "category (day and month order is unclear)", text
        if fitting:
            return "date", (fitting[0] - fitting[0].min()).dt.total_seconds()
    numbers = pd.to_numeric(given.str.replace(",", "."), errors="coerce")
    numbers = numbers.where(np.isfinite(numbers))
    if numbers.nunique() > 2 and numbers.count() >= 0.9 * given.count():
        return "number", numbers.astype(float)
    return "category", text


def screen(
    columns: Mapping[str, Sequence[str]], label: np.ndarray, replicas: Sequence[Replica]
) -> list[dict[str, Any]]:
    """For each column alone, the held-out AUC of each class against the rest; the best first."""
    found = []
    for name, cells in columns.items():
        if len({known(cell).casefold() for cell in cells}) < 2:
            continue
        kind, values = interpret(cells)
        aucs: list[list[float]] = [[] for _ in range(label.max() + 1)]
        for replica in replicas:
            scores = metadata_scores(values.to_frame("x"), replica.target(label))[replica.held_out]
            # Within folds: pooling would rank a useless column below chance, by the folds' priors.
            for index, each in enumerate(aucs):
                truth = label[replica.held_out] == index
                if truth.any() and not truth.all():
                    each.append(weighted_auc(truth, scores[:, index], np.ones((1, len(truth))))[0])
        if all(aucs):
            means = [float(np.mean(each)) for each in aucs]
            found.append(
                {"column": name, "kind": kind, "auc": float(np.mean(means)), "by_class": means}
            )
    return sorted(found, key=lambda row: -row["auc"])

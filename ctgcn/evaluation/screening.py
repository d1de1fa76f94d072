"""How well the label can be told without looking at a pixel."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from ctgcn.data.names import known
from ctgcn.errors import InputError
from ctgcn.evaluation.estimators import class_probabilities
from ctgcn.evaluation.ranking import auc
from ctgcn.evaluation.splits import FOLDS, Split, Splitting, make_splits

KNOTS = 6
SCREENED_SCANS = 5000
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


def metadata_scores(columns: pd.DataFrame, target: np.ndarray, classes: int) -> np.ndarray:
    """Class probabilities for all rows, by logistic regression on those with a `target`."""
    x = sparse.hstack([_encode(column, target >= 0) for _, column in columns.items()], "csr")
    model = LogisticRegression(max_iter=1000)
    return class_probabilities(model, x[target >= 0], target[target >= 0], x, classes)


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


def _column_aucs(values: pd.Series, label: np.ndarray, splits: Sequence[Split]) -> list[float]:
    """Each class against the rest; nothing if some class is in no fold beside another."""
    classes = label.max() + 1
    scores, fold = np.zeros((len(label), classes)), np.zeros(len(label), int)
    for split in splits:
        found = metadata_scores(values.to_frame("x"), split.target(label), classes)
        scores[split.held_out], fold[split.held_out] = found[split.held_out], split.number
    aucs = [auc(label == index, scores[:, index], fold) for index in range(classes)]
    return aucs if np.isfinite(aucs).all() else []


def screen(columns: Mapping[str, Sequence[str]], scans: pd.DataFrame) -> list[dict[str, Any]]:
    """For each column alone, the held-out AUC of each class against the rest; the best first.

    The folds are always of patients: holding out a site would hide what the site gives away.
    """
    if scans.label.nunique() < 2:
        return []
    # A sample of a huge cohort tells as much. Small classes stay whole.
    mixed = scans.sample(frac=1, random_state=0)
    scans = mixed.groupby("label").head(SCREENED_SCANS // 2).sort_index()
    label = np.unique(scans.label, return_inverse=True)[1]
    folds = max(2, min(FOLDS, scans.groupby("label").group.nunique().min()))
    try:
        splits = make_splits(scans, Splitting(folds), given=False)
    except InputError:  # too few patients to tell
        return []
    found = []
    for name, all_cells in columns.items():
        cells = [all_cells[row] for row in scans.index]
        if len({known(cell).casefold() for cell in set(cells)}) < 2:
            continue
        kind, values = interpret(cells)
        if aucs := _column_aucs(values, label, splits):
            found.append({"column": name, "kind": kind, "auc": np.mean(aucs), "by_class": aucs})
    return sorted(found, key=lambda row: -row["auc"])

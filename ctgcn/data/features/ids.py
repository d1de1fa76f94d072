"""Tells ids and row numbers from measurements. In a sorted table they give the label away."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ctgcn.data.names import key, known

# These match a column's name without case, spaces or punctuation.
ROW_NUMBER = re.compile(r"|idx|index|row(s|no|num|number|names?)?|unnamed\d+|level\d")
_NUMBER = "(id|uid|no|nr|num|number|code|key|idx|index)"
PATIENT = re.compile(rf"(patient|pat|pt|subject|subj|sub|participant|person|case){_NUMBER}?")
ID = re.compile(
    rf"{PATIENT.pattern}|s?no|nr|number|serial"
    rf"|(record|sample|study|scan|image|exam|serial|slice|roi|row){_NUMBER}"
    r"|(lesion|nodule|tumou?r|visit)id"
)
ID_WORDS = {"id", "ids", "uid", "uuid", "mrn", "identifier"}
PLACES = re.compile("site|cent(er|re)|hospital|scanner|device|batch|protocol")
# With fewer values, a measurement may count upwards by chance.
LEAST_VALUES = 10
# Among so many neighbours for each unit of their usual distance, two measurements would be equal.
CROWDED = 40


def is_id_name(name: str) -> bool:
    """PyRadiomics has a feature `glcm_Id`, so a column must also be free of fractions."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return bool(
        ID_WORDS & {word.lower() for word in words}
        or ID.fullmatch(key(name))
        or ROW_NUMBER.fullmatch(key(name))
    )


def counts_rows(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2, ... or 1, 2, 3, ..."""
    first = cells[0] if cells else ""
    return first in ("0", "1") and all(cell == str(n) for n, cell in enumerate(cells, int(first)))


def _repeats_ids(values: np.ndarray, steps: np.ndarray) -> bool:
    """A table that is sorted by age has ties too, but in uneven runs of close values."""
    if (steps < 0).any():
        return False
    if set(steps) <= {0, 1} and (values[0] in (0, 1) or values[0] >= 1000):
        return True
    runs = np.unique(values, return_counts=True)[1]
    sparse = np.median(steps[steps > 0]) > LEAST_VALUES and np.mean(runs > 1) > 0.2
    return bool(np.ptp(runs) == 0 or sparse)


def _is_numbering(column: np.ndarray) -> bool:
    values = column[~np.isnan(column)].astype(float)
    distinct, steps = np.unique(values), np.diff(values)
    if len(distinct) < LEAST_VALUES:
        return False
    if np.ptp(steps) < abs(steps.mean()) / 2:  # even steps, perhaps scaled and rounded
        return True
    if (distinct % 1).any():
        return False
    if max((steps == 1).mean(), (steps == -1).mean()) >= 0.8:  # with gaps, or starting again
        return True
    if len(distinct) < len(values):  # patients numbered in turn, with a row for each scan
        return len(distinct) >= 2 * LEAST_VALUES and _repeats_ids(values, steps)
    # A few rows may have been added later, or each class be sorted by itself.
    slips = len(values) // 20
    return bool(
        min((steps > 0).sum(), (steps < 0).sum()) <= slips
        or np.ptp(distinct) == len(distinct) - 1
        or len(distinct) >= CROWDED * np.median(np.diff(distinct))
    )


def numbering_columns(values: np.ndarray, patients: Sequence[str] = ()) -> list[int]:
    """The columns that number the rows, or the `patients` that the rows belong to."""
    top = values[:LEAST_VALUES].astype(float)
    steps = np.diff(top, axis=0)
    possible = ~(top % 1 > 0).any(0) | (steps > 0).all(0) | (steps < 0).all(0)
    _, first, owner = np.unique(patients, return_index=True, return_inverse=True)

    def numbers_patients(column: np.ndarray) -> bool:
        steady = 0 < len(first) < len(column) and (column == column[first][owner]).all()
        return bool(steady) and _is_numbering(column[np.sort(first)])

    return [
        place
        for place in np.flatnonzero(possible).tolist()
        if _is_numbering(values[:, place]) or numbers_patients(values[:, place])
    ]


def patient_column(columns: Mapping[str, Sequence[str]]) -> str | None:
    """Where none is called the patient, the one of these id columns that keeps rows in one fold.

    It is one whose name speaks of a person, or else one that repeats and has too many values to
    be a site's. Rows with one id are probably one person's, and parting them would leak.
    """
    found = {}
    for name, cells in columns.items():
        distinct = set(cells)
        if PLACES.search(key(name)) or not all(map(known, distinct)):
            continue
        if PATIENT.fullmatch(key(name)) and len(distinct) > 2:
            return name
        least = 3 if key(name) == "id" else max(2 * LEAST_VALUES, len(cells) / 10)
        if least <= len(distinct) < len(cells):
            found[name] = len(distinct)
    return min(found, key=found.__getitem__, default=None)

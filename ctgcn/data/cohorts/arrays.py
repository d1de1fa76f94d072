"""A cohort of arrays that are already in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.cohorts.labels import with_one_spelling
from ctgcn.data.names import key, known, tidy
from ctgcn.data.scans.scan import ScanError
from ctgcn.data.tables.manifest import Row, as_rows, role_candidates
from ctgcn.errors import InputError

NO_FILE = ScanError("it is an array, not a file")


def _rows(table: pd.DataFrame, named: Mapping[str, str]) -> list[Row]:
    header = [str(name) for name in table]
    if absent := [name for name in named.values() if key(name) not in {"", *map(key, header)}]:
        raise InputError(f"The table has no column {absent[0]!r}. It has: {', '.join(header)}.")
    roles = role_candidates(header, named)
    for role, places in roles.items():
        if len(places) > 1:
            raise InputError(
                f"{' and '.join(repr(header[place]) for place in places)} could each be the "
                f"{role}. Rename one, or choose with columns={{{role!r}: NAME}}."
            )
    cells = table.astype(object).where(table.notna(), "").to_numpy()
    lines = ((number, list(map(tidy, row))) for number, row in enumerate(cells, 1))
    return as_rows(header, {r: places[0] for r, places in roles.items()}, range(len(header)), lines)


def _numbers(x: Any) -> np.ndarray:
    try:
        values = np.asarray(x)
        values = values if values.dtype.kind in "fiu" else values.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"x must be numbers, in the same shape for each scan: {error}") from error
    if values.ndim < 2 or not values.size:
        raise InputError(f"x must have a row for each scan, but its shape is {values.shape}.")
    for number, row in enumerate(values, 1):
        # An empty feature is filled in by each fold, but nothing can fill in a voxel.
        if np.isinf(row).any() or (row.ndim > 1 and np.isnan(row).any()):
            raise InputError(f"Row {number} of x has a value that is not finite.")
    return values


def cohort_from_arrays(
    x: Any,
    table: pd.DataFrame | Mapping[str, Any] | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    synthetic: bool = False,
) -> Cohort:
    """A cohort whose inputs are used as they are given, without resampling or scaling.

    Args:
        x: volumes (n, x, y, z), images (n, height, width, channels) or features (n, features).
            A DataFrame's column names become the features' names.
        table: a row for each scan, with a manifest's columns: `label`, and any of `patient`,
            `vendor`, `hospital`, `fold`, `split` and your own. `predict` needs no label.
        columns: the table's own name for a role, as in `{"label": "PCR"}`.
        synthetic: marks the results as resting on generated data.

    Returns:
        A cohort for `cross_validate`, `predict` and the experiments.

    Example:
        >>> cohort = cohort_from_arrays(np.eye(4), {"label": ["ill", "well", "ill", "well"]})
        >>> len(cohort.entries), len(cohort.feature_names)
        (4, 4)
    """
    values = _numbers(x)
    frame = pd.DataFrame(index=range(len(values))) if table is None else pd.DataFrame(table)
    if len(frame) != len(values):
        raise InputError(f"x has {len(values)} rows, but the table has {len(frame)}.")
    if isinstance(x, pd.DataFrame) and isinstance(table, pd.DataFrame):
        reordered = not x.index.equals(table.index) and set(x.index) == set(table.index)
        if reordered:
            raise InputError("x and the table have their rows in different orders. Sort both.")
    rows, names = _rows(frame, columns or {}), tuple[str, ...]()
    if values.ndim == 2:
        given = enumerate(getattr(x, "columns", range(values.shape[1])), 1)
        names = tuple(name if isinstance(name, str) else f"#{place}" for place, name in given)
    entries = []
    for row, own in zip(rows, values, strict=True):
        name = row.cells.get("path") or known(row.cells.get("patient", ""))
        entries.append(row.entry(name or f"row {row.number}", NO_FILE, own))
    labelled = "label" in rows[0].cells
    cohort = Cohort("arrays", tuple(entries), synthetic, needs_labels=labelled, feature_names=names)
    return with_one_spelling(cohort)

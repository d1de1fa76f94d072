"""Reads the cells of a table as numbers."""

import re
from collections.abc import Sequence
from math import isfinite
from pathlib import Path

import numpy as np

from ctgcn.data.tables.table import Row
from ctgcn.errors import InputError, listing

THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-").replace("_", "?"))
    except ValueError:
        return np.nan


def is_number(cell: str) -> bool:
    return isfinite(_number(cell))


def to_numbers(
    path: Path, header: Sequence[str], rows: Sequence[Row], places: Sequence[int]
) -> np.ndarray:
    """The chosen columns, with a decimal point or a decimal comma. Every cell must be finite."""
    if not places:
        raise InputError(f"{path} has no feature columns.")
    values = np.empty((len(rows), len(places)))
    commas, points, faults = [], False, []
    for line, (number, cells) in zip(values, rows, strict=True):
        chosen = [cells[place] for place in places]
        joined = " ".join(chosen)
        points = points or "." in joined
        try:
            line[:] = chosen if "_" not in joined else np.nan
        except ValueError:
            line[:] = np.nan
        if not np.isfinite(line).all():
            line[:] = list(map(_number, chosen))
            commas += [(number, cell) for cell in chosen if "," in cell]
            for at in np.flatnonzero(~np.isfinite(line))[:1]:
                what = f"holds {chosen[at][:30]!r}" if chosen[at] else "is empty"
                faults.append(f"row {number}: {header[places[at]]!r} {what}")
    if faults:
        raise InputError(
            f"{path} has cells that are not finite numbers. Fill them in, or remove their rows or "
            f"columns:{listing(faults)}"
        )
    unclear = [(number, cell) for number, cell in commas if THOUSANDS.fullmatch(cell)]
    if unclear and (points or len(unclear) == len(commas)):
        raise InputError(
            f"{path}, row {unclear[0][0]}: the comma in {unclear[0][1]!r} may mark thousands or "
            "decimals. Save the numbers with a decimal point and no thousands separator."
        )
    return values

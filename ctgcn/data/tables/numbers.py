"""Reads the cells of a table as numbers. An empty cell becomes NaN."""

import re
import unicodedata
from array import array
from collections.abc import Sequence
from math import inf, isfinite, isnan, nan
from typing import NamedTuple

import numpy as np

from ctgcn.data.names import UNKNOWNS, known
from ctgcn.data.tables import limits
from ctgcn.data.tables.table import Line, Table
from ctgcn.errors import InputError, listing

WORDS = dict.fromkeys(UNKNOWNS, nan) | {"true": 1.0, "false": 0.0}
# A lone comma or point before three digits may mark thousands or decimals.
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
DECIMAL = re.compile(r"[^.,]*([.,])\d+([eE].+)?")
# Thousands that cannot be decimals, by the mark that decimals then have.
GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:(?P<point>(,\d{3})+\.\d+|(,\d{3}){2,})|(?P<comma>(\.\d{3})+,\d+)"
    r"|([\s'\u2019]\d{3})+([.,]\d+)?)"
)
# Meant as a number, though it has a unit, a bound or an accountant's sign.
MEASUREMENT = re.compile(
    r"[<>~$€£]? ?[-+]?\d+([.,]\d+)?( ?[%€]|\s[^\W\d]+[23]?|-)?|\([\d.,]+\)|[-+]?inf", re.I
)


def number(cell: str) -> float:
    """NaN for a cell that is empty or says so, and infinity for any other that is no number."""
    try:
        return inf if "_" in cell else float(cell.replace(",", "."))
    except ValueError:
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if found := GROUPED.fullmatch(cell):
        thousands = "," if found["point"] else r"\." if found["comma"] else r"[\s'\u2019]"
        cell = re.sub(thousands, "", cell)
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return WORDS.get(cell.casefold(), inf)


def is_number(cell: str) -> bool:
    return isfinite(number(cell))


def is_text(cells: Sequence[str]) -> bool:
    """Whether most of the cells that hold anything are not meant as numbers."""
    given = [(cell, value) for cell in cells if not isnan(value := number(cell))]
    words = sum(not isfinite(value) and not MEASUREMENT.fullmatch(cell) for cell, value in given)
    return words > len(given) / 2


def is_whole(cells: Sequence[str]) -> bool:
    """Whether no cell is a number with a fraction."""
    return not any(isfinite(value) and value % 1 for value in map(number, cells))


class Parsed(NamedTuple):
    values: np.ndarray
    lines: list[Line]  # with the cells that were asked for as text


class DecimalMarks:
    """Watches for a 1,234 or 1.234 whose meaning the table's other cells do not settle."""

    def __init__(self) -> None:
        self.decimal: set[str] = set()  # the marks that can only be decimal in some cell
        self.unclear: dict[str, str] = {}  # for each mark, the first cell that may be either

    def see(self, row: int, cells: Sequence[str]) -> None:
        for cell in cells:
            if AMBIGUOUS.fullmatch(cell):
                self.unclear.setdefault(cell[-4], f"row {row}: {cell!r}")
            elif found := DECIMAL.fullmatch(cell):
                self.decimal.add(found[1])

    def require_clear(self, table: Table) -> None:
        settled = {",": self.decimal == {","}, ".": "," not in self.decimal}
        for mark in (mark for mark in self.unclear if not settled[mark]):
            raise InputError(
                f"{table.path}, {self.unclear[mark]} may have a mark for thousands or decimals. "
                "Save the numbers with a decimal point and no thousands separator."
            )


def parse(
    table: Table,
    numeric: Sequence[int],
    as_text: Sequence[int],
    most_rows: limits.Limit = limits.ROWS,
) -> Parsed:
    """Reads the table once: the `numeric` columns into an array, and others as they are written.

    A column without a single number, such as one of rare remarks, comes back empty.
    """
    values, lines, faults, marks = array("d"), list[Line](), dict[int, str](), DecimalMarks()
    for row, cells in table.rows(least_cells=max(numeric, default=-1) + 1):
        lines.append((row, [cells[place] for place in as_text]))
        most_rows.require(table.path, len(lines))
        limits.TEXT_CELLS.require(table.path, len(lines) * len(as_text))
        chosen = [cells[place] for place in numeric]
        joined = "".join(chosen)
        try:  # Python reads 1_2 as 12
            found = list(map(number if "_" in joined else float, chosen))
        except ValueError:
            found = list(map(number, chosen))
        if not isfinite(sum(found)) and (inf in found or -inf in found):
            for at in np.flatnonzero(np.isinf(found)).tolist():
                what = f"row {row}: {table.header[numeric[at]]!r} holds {chosen[at][:30]!r}"
                faults.setdefault(at, what)
        # Looking at every cell is slow, and a row can only tell something new if it has a mark
        # that has not been seen to be decimal, or if the table has both.
        if {mark for mark in ",." if mark in joined} - marks.decimal or len(marks.decimal) > 1:
            marks.see(row, chosen)
        values.fromlist(found)
    matrix = np.frombuffer(values).reshape(len(lines), len(numeric))
    for at in list(faults):
        if not np.isfinite(matrix[:, at]).any() and not any(map(known, table.sample[numeric[at]])):
            matrix[:, at] = nan
            del faults[at]
    if faults:
        raise InputError(
            f"{table.path} has cells that are not finite numbers. Correct or empty them, or remove "
            f"their columns. The first in each column:{listing(faults.values())}"
        )
    marks.require_clear(table)
    return Parsed(matrix, lines)

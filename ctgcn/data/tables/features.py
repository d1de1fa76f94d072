"""A user's own features, in place of scans: a row for each row of the manifest."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctgcn.data.cohorts.entry import Entry
from ctgcn.data.cohorts.prepare import Summary
from ctgcn.data.names import folded, key
from ctgcn.data.scans.scan import ScanError
from ctgcn.data.tables.manifest import SYNONYMS, Row
from ctgcn.data.tables.numbers import is_number, to_numbers
from ctgcn.data.tables.table import MOST_FEATURE_BYTES, Table, read_table
from ctgcn.errors import InputError

MOST_VALUES = 2**30
NO_SCAN = ScanError("it has features, not a scan")
# Row numbers tell the label of a sorted table; PyRadiomics adds the rest.
BOOKKEEPING = re.compile(r"|id|idx|index|row|unnamed\d+|diagnostics.*|mask|reader")
# Equal rows with fewer different fractions than this may be different people.
TELLING_VALUES = 5


def is_bookkeeping(name: str) -> bool:
    return bool(BOOKKEEPING.fullmatch(key(name)))


def _width(cells: Sequence[str]) -> int:
    """A title is narrower than the header, and a wrong separator leaves the right one in cells."""
    if any(re.search("[;\t]", cell) for cell in cells):
        return 0
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)


def _read_array(path: Path) -> np.ndarray:
    try:
        values = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole .npy file of plain numbers.") from error
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf" or not values.ndim:
        raise InputError(f"{path} must hold one array of real numbers, saved with numpy.save.")
    if not 0 < values.size <= MOST_VALUES:
        raise InputError(f"{path} has {values.size} values; it may have 1 to {MOST_VALUES}.")
    values = np.array(values, np.result_type(values, np.float32)).reshape(len(values), -1)
    if len(faults := np.argwhere(~np.isfinite(values))):
        raise InputError(
            f"{path} has {len(faults)} values that are NaN or infinite, the first in row "
            f"{faults[0, 0] + 1}, column {faults[0, 1] + 1}. Fill them in."
        )
    return values


def _numbered(count: int) -> list[str]:
    return [f"#{number}" for number in range(1, count + 1)]


def _with_header(table: Table, count: int) -> Table:
    """Names the columns of a table that has only numbers, and parts cells that spaces divide."""
    header, rows, first = table
    if len(header) == 1 and len(parts := header[0].split()) > 1 and all(map(is_number, parts)):
        header = parts
        rows = [(n, (cells[0].split() + [""] * len(parts))[: len(parts)]) for n, cells in rows]
    if not all(map(is_number, header)):
        return Table(header, rows, first)
    counting = [[str(n + start) for n in range(len(header))] for start in (0, 1)]
    if header in counting and len(rows) == count:  # as pandas names them
        return Table(_numbered(len(header)), rows, first)
    return Table(_numbered(len(header)), [(first, header), *rows], first)


def _order(path: Path, table: Table, roles: Mapping[str, int], rows: Sequence[Row]) -> list[int]:
    """The table's row for each manifest row. Ids, where both have them, decide or must agree."""
    faults = []
    for role in (role for role in ("path", "patient") if role in roles and role in rows[0].cells):
        here = [folded(cells[roles[role]]).lstrip("0") for _, cells in table.rows]
        there = [folded(row.cells[role]).lstrip("0") for row in rows]
        if here == there:
            return list(range(len(rows)))
        places = {name: i for i, name in enumerate(here)}
        if len(places) == len(here) and sorted(here) == sorted(there):
            return [places[name] for name in there]
        at = next(i for i, pair in enumerate(zip(here, there, strict=True)) if pair[0] != pair[1])
        faults.append(
            f"{path}, row {table.rows[at][0]} is of the {role} {table.rows[at][1][roles[role]]!r}, "
            f"but the manifest's row {rows[at].number} of {rows[at].cells[role]!r}. Give both the "
            "same ids in the same order."
        )
    if faults:
        raise InputError(faults[0])
    return list(range(len(rows)))


def _require_rows(path: Path, found: int, count: int) -> None:
    if found != count:
        raise InputError(
            f"{path} has {found} rows of features, but the manifest has {count}. Give one for each."
        )


def _read_table(
    path: Path, rows: Sequence[Row], named: Mapping[str, str]
) -> tuple[np.ndarray, list[str], list[str]]:
    table = _with_header(read_table(path, _width, MOST_FEATURE_BYTES), len(rows))
    _require_rows(path, len(table.rows), len(rows))
    role_of = {word: role for role, words in SYNONYMS.items() for word in (role, *words.split())}
    role_of |= {key(name): role for role, name in named.items() if name}
    listed = {key(name) for name in rows[0].others}
    roles: dict[str, int] = {}
    places = []
    for place, name in enumerate(table.header):
        column = [cells[place] for _, cells in table.rows] if key(name) in listed else []
        if role := role_of.get(key(name)):
            roles.setdefault(role, place)
        elif not is_bookkeeping(name) and (not column or any(map(is_number, column))):
            places.append(place)
    keys = list(map(key, table.header))
    for name in ("id", ""):  # an index may hold the ids
        if name in keys and "patient" in rows[0].cells:
            ids = {cells[keys.index(name)] for _, cells in table.rows}
            if name or ids == {row.cells["patient"] for row in rows}:
                roles.setdefault("patient", keys.index(name))
    values = to_numbers(path, table.header, table.rows, places)[_order(path, table, roles, rows)]
    others = [table.header[i] for i in sorted(set(range(len(keys))) - set(places))]
    return values, [table.header[place] for place in places], others


def passed_over(names: Sequence[str]) -> tuple[str, ...]:
    shown = ", ".join(name or "(unnamed)" for name in names[:8]) + ", ..." * (len(names) > 8)
    return (f"Columns that are not taken as features: {shown}.",) if names else ()


def feature_entries(
    path: Path, rows: Sequence[Row], named: Mapping[str, str]
) -> tuple[list[Entry], tuple[str, ...], tuple[str, ...]]:
    """An entry for each row, the features' names, and notes."""
    if path.suffix.lower() in (".npy", ".npz"):
        values = _read_array(path)
        names, others = _numbered(values.shape[1]), list[str]()
        _require_rows(path, len(values), len(rows))
    else:
        values, names, others = _read_table(path, rows, named)
    ids = (row.cells.get("path") or row.cells.get("patient") or f"row {row.number}" for row in rows)
    entries = [
        replace(row.entry(name, NO_SCAN), values=vector)
        for row, name, vector in zip(rows, ids, values, strict=True)
    ]
    return entries, tuple(names), passed_over(others)


def feature_summary(entry: Entry) -> Summary | ScanError:
    """What reading a scan would tell, for an entry that holds features."""
    values = np.asarray(entry.values, "<f8")
    telling = len(np.unique(values[values % 1 != 0][:64])) >= TELLING_VALUES
    owner = b"" if telling else repr((entry.id, entry.patient)).encode()
    facts = dict.fromkeys(("vendor", "hospital", "header_patient", "study"), "")
    digest = hashlib.sha256(values.tobytes() + owner).hexdigest()
    return Summary("", facts | {"acquisition": {}, "notes": [], "digest": digest}, None)

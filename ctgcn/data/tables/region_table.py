"""A table of region features, as DLCST is distributed: a row for each region of a patient."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ctgcn.data.cohorts.entry import Entry
from ctgcn.data.names import class_name, folded, key, known
from ctgcn.data.tables.features import NO_SCAN, is_bookkeeping, passed_over
from ctgcn.data.tables.manifest import PERSONAL, Row
from ctgcn.data.tables.numbers import to_numbers
from ctgcn.data.tables.table import Table
from ctgcn.errors import InputError

PLACE = ("roix", "roiy", "roiz")
NOT_FEATURES = {
    "roi",
    "roiid",
    "region",
    "instance",
    "synthetic",
    *PERSONAL["sex"],
    *PERSONAL["age"],
}
# No label sheet has more columns than this, or so many rows for each patient.
SHEET_COLUMNS, SHEET_ROWS = 100, 2


def looks_like_regions(table: Table, roles: Mapping[str, int]) -> bool:
    patients = {cells[roles["patient"]] for _, cells in table.rows}
    return len(table.header) > len(roles) and len(table.rows) >= SHEET_ROWS * len(patients)


def region_entries(
    path: Path, table: Table, roles: Mapping[str, int]
) -> tuple[list[Entry], tuple[str, ...], tuple[str, ...]]:
    """An entry for each patient, wherever their rows lie; the features' names; and notes."""
    header, rows, _ = table
    rest = {place: key(name) for place, name in enumerate(header) if place not in roles.values()}
    where = [place for axis in PLACE for place in rest if rest[place] == axis]
    others = [p for p, name in rest.items() if name in NOT_FEATURES or is_bookkeeping(name)]
    features = [place for place in rest if place not in (*where, *others)]
    values = to_numbers(path, header, rows, features)
    places = to_numbers(path, header, rows, where) if len(where) == len(PLACE) else None

    members = defaultdict(list)
    for index, (number, cells) in enumerate(rows):
        if not (patient := known(cells[roles["patient"]])):
            raise InputError(f"{path}, row {number} has no patient. Fill it in on every row.")
        members[folded(patient)].append(index)
    entries = []
    for indices in members.values():
        first, cells = rows[indices[0]]
        for role in roles.keys() & {"label", "fold", "split", "vendor", "hospital"}:
            for number, later in (rows[index] for index in indices):
                if class_name(later[roles[role]]) != class_name(cells[roles[role]]):
                    raise InputError(
                        f"{path}, row {number}: patient {cells[roles['patient']]} has the {role} "
                        f"{later[roles[role]]!r}, but {cells[roles[role]]!r} in row {first}. "
                        f"A patient has one {role}."
                    )
        personal = {header[p]: cells[p] for p in others if not is_bookkeeping(rest[p])}
        row = Row(first, {role: cells[place] for role, place in roles.items()}, personal)
        entry = row.entry(known(row.cells["patient"]), NO_SCAN)
        entries.append(
            replace(
                entry, values=values[indices], places=None if places is None else places[indices]
            )
        )
    return entries, tuple(header[p] for p in features), passed_over([header[p] for p in others])

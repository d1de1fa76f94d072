"""Reads a manifest: a table with a row for each scan."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from ctgcn.data.cohorts.entry import Entry, Source
from ctgcn.data.names import class_name, key, known, tidy, vendor_name
from ctgcn.data.scans.read import Files
from ctgcn.data.scans.scan import ScanError
from ctgcn.data.tables import limits
from ctgcn.data.tables.table import Line, Table, read_table
from ctgcn.errors import InputError

# Compared without case, spaces or punctuation. A role's own name beats its synonyms.
SYNONYMS = {
    "path": "file filename filepath paths image imagepath imagefile scan scanpath folder directory",
    "label": "labels class diagnosis dx target category",
    "patient": "patientid patientno patientnumber patid pid subject subjectid case caseid mrn "
    "participant participantid",
    "vendor": "manufacturer scannervendor scannermanufacturer make",
    "hospital": "site siteid institution institutionname center centre hospitalname hospitalid",
    "fold": "cvfold foldid kfold",
    "split": "datasplit",
    "mask": "lungmask",
    "series": "seriesnumber seriesuid seriesinstanceuid",
    "accession": "accessionnumber accessionno accno",
}
ROLE_WORDS = {word for role, words in SYNONYMS.items() for word in (role, *words.split())}
PERSONAL = {"sex": ("sex", "gender", "patientsex"), "age": ("age", "ageyears", "patientage")}
PERSONAL_WORDS = {word for words in PERSONAL.values() for word in words}
# Each item lists roles of which a table must have one.
Needed = Sequence[Sequence[str]]
LABEL, SCAN = ("label",), ("path", "patient", "accession")


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    cells: Mapping[str, str]  # by role; only the roles that the manifest has
    others: Mapping[str, str]  # by column name

    def mask(self, base: Path) -> Path | None:
        written = known(self.cells.get("mask", ""))
        return base / written.replace("\\", "/") if written else None

    def entry(self, id: str, source: Source | ScanError, values: np.ndarray | None = None) -> Entry:
        cells = self.cells
        return Entry(
            id,
            class_name(cells.get("label", "")),
            source,
            row=self.number,
            patient=known(cells["patient"]) if "patient" in cells else None,
            vendor=vendor_name(cells.get("vendor", "")),
            hospital=known(cells.get("hospital", "")),
            fold=cells.get("fold"),
            columns=self.others,
            split=cells.get("split", ""),
            values=values,
        )


def role_candidates(header: Sequence[str], named: Mapping[str, str]) -> dict[str, list[int]]:
    """For each role, the columns that may fill it."""
    keys, claimed = list(map(key, header)), {key(name) for name in named.values()}
    keys = keys if set(keys) & (ROLE_WORDS | claimed) else []  # quick for a row of numbers
    found = {}
    for role, synonyms in SYNONYMS.items():
        tiers = (
            [{key(named[role])}]
            if role in named
            else [{role} - claimed, {*synonyms.split()} - claimed]
        )
        places = ([i for i, name in enumerate(keys) if name and name in tier] for tier in tiers)
        if fitting := next(filter(None, places), None):
            found[role] = fitting
    return found


def _column_list(table: Table) -> str:
    return f"Its columns are: {', '.join(filter(None, map(tidy, table.header)))[:300]}."


def require_role(table: Table, roles: Mapping[str, int], options: Sequence[str]) -> None:
    if not roles.keys() & options:
        raise InputError(
            f"{table.path} has no {options[0]} column. {_column_list(table)} Add one, or name "
            f"it with --columns={options[0]}=NAME."
        )


def read_roles(
    path: Path, named: Mapping[str, str], needed: Needed, elsewhere: Collection[str] = ()
) -> tuple[Table, dict[str, int]]:
    """A table, and the place of each role's column.

    `named` gives the column of a role, or with an empty name says that it has none. The roles in
    `elsewhere` may be named for another table.
    """
    table = read_table(path, lambda cells: len(role_candidates(cells, named)))
    found = role_candidates(table.header, named)
    for role, name in named.items():
        if name and role not in (*found, *elsewhere):
            raise InputError(f"{path} has no column {name!r}. {_column_list(table)}")
    for role, places in found.items():
        if len(places) > 1:
            rivals = " and ".join(repr(table.header[place]) for place in places)
            raise InputError(
                f"{path}: {rivals} could each be the {role}. Rename one, or choose with "
                f"--columns={role}=NAME."
            )
    roles = {role: places[0] for role, places in found.items()}
    for options in needed:
        require_role(table, roles, options)
    if not table.sample:
        raise InputError(f"{path} has a header but no rows.")
    return table, roles


def as_rows(
    header: Sequence[str], roles: Mapping[str, int], places: Sequence[int], lines: Iterable[Line]
) -> list[Row]:
    """`lines` have the cells of the columns at `places`, which include those of `roles`."""
    own = {role: places.index(place) for role, place in roles.items()}
    others = {tidy(header[p]): i for i, p in enumerate(places) if i not in own.values()}
    return [
        Row(
            number,
            {role: cells[i] for role, i in own.items()},
            {name: cells[i] for name, i in others.items()},
        )
        for number, cells in lines
    ]


def manifest_rows(table: Table, roles: Mapping[str, int]) -> list[Row]:
    places = [place for place, name in enumerate(table.header) if name]
    lines = islice(table.columns(places), limits.SCANS.most + 1)
    rows = as_rows(table.header, roles, places, lines)
    limits.SCANS.require(table.path, len(rows))
    return rows


def is_synthetic(table: Table) -> bool:
    """The phantom's manifest has this column, so its results stay marked when read from disk."""
    if "synthetic" not in table.header:
        return False
    marks = table.columns([table.header.index("synthetic")])
    return any(mark.lower() in ("true", "yes", "1") for _, (mark,) in marks)


def path_entries(rows: Sequence[Row], base: Path, series: str) -> list[Entry]:
    """The entries of a manifest that gives paths."""

    def source(row: Row) -> Files | ScanError:
        written = row.cells["path"]
        if not written:
            return ScanError("the row has no path")
        file = base / written.replace("\\", "/")
        return Files(file, row.cells.get("series") or series, mask=row.mask(base))

    return [row.entry(row.cells["path"], source(row)) for row in rows]

"""Reads a manifest: a table with a row for each scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctgcn.data.cohorts.entry import Entry, Source
from ctgcn.data.names import class_name, key, known, tidy, vendor_name
from ctgcn.data.scans.read import Files
from ctgcn.data.scans.scan import ScanError
from ctgcn.data.tables.table import Table, read_table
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
PERSONAL = {"sex": ("sex", "gender", "patientsex"), "age": ("age", "ageyears", "patientage")}
# Each item lists roles of which a table must have one.
Needed = Sequence[Sequence[str]]
LABEL, SCAN = ("label",), ("path", "patient", "accession")


@dataclass(frozen=True)
class Row:
    number: int
    cells: Mapping[str, str]  # by role; only the roles that the manifest has
    others: Mapping[str, str]  # by column name

    def mask(self, base: Path) -> Path | None:
        written = known(self.cells.get("mask", ""))
        return base / written.replace("\\", "/") if written else None

    def entry(self, id: str, source: Source | ScanError) -> Entry:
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
        )


def _candidates(header: Sequence[str], named: Mapping[str, str]) -> dict[str, list[int]]:
    """For each role, the columns that may fill it."""
    keys, claimed = [key(name) for name in header], {key(name) for name in named.values()}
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


def _roles(
    path: Path, header: Sequence[str], named: Mapping[str, str], needed: Needed
) -> dict[str, int]:
    found, there = _candidates(header, named), ", ".join(filter(None, map(tidy, header)))[:300]
    for role, name in named.items():
        if name and role not in found:
            raise InputError(f"{path} has no column {name!r}. Its columns are: {there}.")
    for role, places in found.items():
        if len(places) > 1:
            rivals = " and ".join(repr(header[place]) for place in places)
            raise InputError(
                f"{path}: {rivals} could each be the {role}. Rename one, or choose with "
                f"--columns={role}=NAME."
            )
    for options in needed:
        if not found.keys() & options:
            raise InputError(
                f"{path} has no {options[0]} column. Its columns are: {there}. Add one, or name "
                f"it with --columns={options[0]}=NAME."
            )
    return {role: places[0] for role, places in found.items()}


def read_roles(
    path: Path, named: Mapping[str, str], needed: Needed, limit: int
) -> tuple[Table, dict[str, int]]:
    """`named` gives the column of a role, or with an empty name says that it has none."""
    table = read_table(path, lambda cells: len(_candidates(cells, named)), limit)
    roles = _roles(path, table.header, named, needed)
    if not table.rows:
        raise InputError(f"{path} has a header but no rows.")
    return table, roles


def manifest_rows(table: Table, roles: Mapping[str, int]) -> list[Row]:
    header, rows, _ = table
    others = {i: tidy(name) for i, name in enumerate(header) if name and i not in roles.values()}
    return [
        Row(
            number,
            {role: cells[place] for role, place in roles.items()},
            {name: cells[place] for place, name in others.items()},
        )
        for number, cells in rows
    ]


def path_entries(rows: Sequence[Row], base: Path, series: str) -> list[Entry]:
    """The entries of a manifest that gives paths."""

    def source(row: Row) -> Files | ScanError:
        written = row.cells["path"]
        if not written:
            return ScanError("the row has no path")
        file = base / written.replace("\\", "/")
        return Files(file, row.cells.get("series") or series, mask=row.mask(base))

    return [row.entry(row.cells["path"], source(row)) for row in rows]

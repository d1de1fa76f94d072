"""Joins a label sheet without paths to the scans of an export."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ctgcn.data.cohorts.discover import Found
from ctgcn.data.cohorts.entry import Entry
from ctgcn.data.names import key, known
from ctgcn.data.scans.scan import ScanError
from ctgcn.data.tables.manifest import Row


class Index:
    """Scans by id. Spreadsheets strip leading zeros, so 7 finds 007 where nothing else fits."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.exact, self.loose = defaultdict(list), defaultdict(set)
        for place, name in enumerate(ids):
            if name:
                self.exact[name.casefold()].append(place)
                self.loose[name.casefold().lstrip("0")].add(name.casefold())

    def find(self, name: str, listed: set[str]) -> list[int]:
        """`listed` are the sheet's own ids: a scan that one of them names exactly is taken."""
        name = name.casefold()
        if name in self.exact or not name:
            return self.exact.get(name, [])
        near = self.loose.get(name.lstrip("0"), set()) - listed
        return self.exact[min(near)] if len(near) == 1 else []


def join(
    rows: Sequence[Row], scans: Sequence[Found], root: Path, series: str
) -> tuple[list[Entry], list[tuple[str, str]]]:
    """An entry for each scan that a row names, and the scans that no row names.

    A row with an accession number names that study. Any other names all of its patient's
    studies, by the id in their headers or else by the name of their folder.
    """
    by_accession = Index(scan.header.accession for scan in scans)
    by_header = Index(scan.header.patient for scan in scans)
    by_folder = Index(scan.folder for scan in scans)
    accessions = {known(row.cells.get("accession", "")).casefold() for row in rows}
    patients = {known(row.cells.get("patient", "")).casefold() for row in rows}

    def matches(row: Row, accession: str, patient: str) -> list[int] | ScanError:
        if accession:
            places = by_accession.find(accession, accessions)
        else:
            places = by_header.find(patient, patients) or by_folder.find(patient, patients)
        sites = {key(scans[place].header.hospital) for place in places} - {""}
        site = key(row.cells.get("hospital", ""))
        if len(sites) > 1 or (sites and site in all_sites):
            if site not in all_sites:
                return ScanError("scans of several hospitals have this id", "add a hospital column")
            places = [place for place in places if key(scans[place].header.hospital) in (site, "")]
        if len({scans[place].header.patient for place in places} - {""}) > 1:
            return ScanError("scans of several patients have this accession number")
        return places or ScanError("no scan matches this row")

    all_sites = {key(scan.header.hospital) for scan in scans} - {""}
    entries, used, seen = [], set(), Counter[str]()
    for row in rows:
        accession, patient = (known(row.cells.get(role, "")) for role in ("accession", "patient"))
        name, places = patient or accession, matches(row, accession, patient)
        if isinstance(places, ScanError):
            entries.append(row.entry(name, places))
            continue
        for place in places:
            scan = scans[place]
            used.add(place)
            seen[name] += 1
            # An export's paths often spell the patient's name, so they are not used as ids.
            entry = row.entry(
                name if seen[name] == 1 else f"{name} #{seen[name]}",
                replace(scan.source, series=row.cells.get("series") or series, mask=row.mask(root)),
            )
            # An id that was joined on is the header's, and so holds within one hospital only.
            scoped = bool(scan.header.patient) and len(all_sites) > 1
            entries.append(replace(entry, patient=None, folder="") if scoped else entry)
    unmatched = [
        (
            scan.header.patient or scan.header.accession or str(scan.source.path.relative_to(root)),
            "no row of the label sheet matches it",
        )
        for place, scan in enumerate(scans)
        if place not in used
    ]
    return entries, unmatched

"""Joins a label sheet without paths to the scans of an export."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ctgcn.data.cohorts.cache import Cache
from ctgcn.data.cohorts.entry import Entry
from ctgcn.data.cohorts.listing.discover import Contents, Found, combined, find_scans
from ctgcn.data.cohorts.listing.folders import split_name
from ctgcn.data.names import class_key, class_name, key, known
from ctgcn.data.scans import files
from ctgcn.data.scans.read import Files
from ctgcn.data.scans.scan import ScanError
from ctgcn.data.tables.manifest import Row


class Index:
    """Scans by id. Spreadsheets strip leading zeros, so 7 finds 007 where nothing else fits."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.exact, self.loose = defaultdict(list), defaultdict(set)
        for place, name in enumerate(ids):
            if name:
                self.exact[name.casefold()].append(place)
                self.loose[_loose(name)].add(name.casefold())

    def find(self, name: str, listed: set[str]) -> list[int]:
        """`listed` are the sheet's own ids: a scan that one of them names exactly is taken."""
        name = name.casefold()
        if name in self.exact or not name:
            return self.exact.get(name, [])
        near = self.loose.get(_loose(name), set()) - listed
        return self.exact[min(near)] if len(near) == 1 else []


def _loose(name: str) -> str:
    return name.casefold().lstrip("0")


def _patient_depth(scans: Sequence[Found], root: Path, ids: set[str]) -> int:
    """How many folders lie between `root` and the folders or files that `ids` name.

    A series or a slice may be numbered as a patient is, so the level that fits best is taken.
    """
    levels: dict[int, dict[tuple[str, ...], str]] = defaultdict(dict)
    for scan in scans:
        path = scan.source.path
        # Pictures count one by one, since each may be a patient's radiograph.
        pictures = [Path(file) for file in scan.source.only if files.is_picture(file)]
        for each in pictures or [path]:
            parts = each.relative_to(root).parts
            for depth, name in enumerate(parts):
                is_file = depth == len(parts) - 1 and (bool(pictures) or each.is_file())
                levels[depth][parts[: depth + 1]] = _loose(files.stem(name) if is_file else name)

    def fit(depth: int) -> float:
        matched = len(ids.intersection(levels[depth].values()))
        return matched / (len(levels[depth]) + len(ids) - matched)

    return max(sorted(levels), key=fit, default=0)


def find_export(rows: Sequence[Row], root: Path, series: str, cache: Cache) -> Contents:
    """The scans under `root`. The patients' folders may lie below those of classes or sites."""
    contents = find_scans(root, series, cache)
    ids = {_loose(name) for row in rows if (name := known(row.cells.get("patient", "")))}
    in_headers = {_loose(scan.header.patient) for scan in contents.scans if scan.header.patient}
    by_accession = any(known(row.cells.get("accession", "")) for row in rows)
    if by_accession or not ids or len(ids & in_headers) > len(ids) / 2:
        return contents
    # A class folder that mixes formats hides some of its scans until it is searched by itself.
    hidden = [Found(Files(Path(file)), "") for file in contents.strays if files.has_pixels(file)]
    parts, folders = [], [root]
    for _ in range(_patient_depth([*contents.scans, *hidden], root, ids)):
        parts += [find_scans(folder, series, cache, root, deep=False) for folder in folders]
        folders = [sub for folder in folders for sub in files.subfolders(folder)]
    if not parts:
        return contents
    return combined(parts + [find_scans(folder, series, cache, root) for folder in folders])


def _above(scan: Found, root: Path) -> tuple[str, ...]:
    """The folders between `root` and the patient's own."""
    parts = scan.source.path.relative_to(root).parts
    return parts[: parts.index(scan.folder)] if scan.folder in parts else parts[:-1]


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

    rows_of = Counter(known(row.cells.get("patient", "")).casefold() for row in rows)

    def in_folders(row: Row, patient: str) -> list[int] | ScanError:
        """Where a name recurs, the row's other cells may name the class's or the scan's folder."""
        places, cells = by_folder.find(patient, patients), {*map(class_name, row.others.values())}
        if rows_of[patient.casefold()] > 1:
            named = [p for p in places if class_name(scans[p].source.path.name) in cells]
            places = named or places
        for cell in (row.cells.get(role, "") for role in ("label", "hospital", "split")):
            named = [p for p in places if class_key(cell) in map(class_key, _above(scans[p], root))]
            places = named or places
        if len({_above(scans[place], root) for place in places}) > 1:
            detail = "name the folders as the labels, or add a path column"
            return ScanError("folders in several places have this patient's name", detail)
        return places

    def matches(row: Row, accession: str, patient: str) -> list[int] | ScanError:
        if accession:
            places = by_accession.find(accession, accessions)
        elif isinstance(
            found := by_header.find(patient, patients) or in_folders(row, patient), ScanError
        ):
            return found
        else:
            places = found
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
            parts = filter(None, map(split_name, _above(scan, root)))
            entry = replace(entry, split=entry.split or next(parts, ""))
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

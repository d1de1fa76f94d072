"""Lists a cohort from a manifest, a label sheet with an export, or class folders."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ctgcn.data.cohorts.cache import Cache
from ctgcn.data.cohorts.discover import Found, find_scans
from ctgcn.data.cohorts.entry import NOT_PICKED, Cohort, Entry
from ctgcn.data.cohorts.join import join
from ctgcn.data.names import class_name
from ctgcn.data.scans import files
from ctgcn.data.scans.files import AnyPath
from ctgcn.data.scans.read import Files
from ctgcn.data.tables.features import feature_entries
from ctgcn.data.tables.manifest import (
    LABEL,
    SCAN,
    SYNONYMS,
    Needed,
    manifest_rows,
    path_entries,
    read_roles,
)
from ctgcn.data.tables.region_table import SHEET_COLUMNS, looks_like_regions, region_entries
from ctgcn.data.tables.table import MOST_BYTES, MOST_FEATURE_BYTES
from ctgcn.errors import InputError

MANIFESTS = ("manifest.csv", "manifest.tsv", "manifest.xlsx")
TABLES = (".csv", ".tsv", ".txt", ".xls", ".xlsx", ".xlsm", ".csv.gz", ".tsv.gz")
WRAPPERS = ("images", "scans", "data", "dicom", "nifti")


def _absolute(path: AnyPath) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in files.visible(folder) if entry.is_dir()]


def _stray_note(strays: Sequence[str]) -> tuple[str, ...]:
    # Anything longer than an extension might be part of a name or a UID.
    suffixes = (Path(file).suffix.lower() for file in strays)
    kinds = Counter(s if s[1:].isalpha() and len(s) <= 5 else "other" for s in suffixes)
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(5))
    return (f"Files that are not scans were passed over: {counts}.",) if strays else ()


def _entries(found: Sequence[Found], root: Path, label: str) -> list[Entry]:
    entries, seen = [], Counter[str]()
    for scan in found:
        name = (
            root.name if scan.source.path == root else scan.source.path.relative_to(root).as_posix()
        )
        seen[name] += 1
        name = name if seen[name] == 1 else f"{name} #{seen[name]}"
        entries.append(Entry(name, label, scan.source, folder=scan.folder))
    return entries


def _without_labels(path: Path, series: str, cache: Cache) -> Cohort:
    """One scan, or all the scans under a folder."""
    found, strays = find_scans(path, series, cache) if path.is_dir() else ([], [])
    if all(files.is_picture(str(scan.source.path)) for scan in found):  # the slices of one scan
        return Cohort(path.name, (Entry(path.name, "", Files(path, series)),))
    return Cohort(path.name, tuple(_entries(found, path, "")), notes=_stray_note(strays))


def _are_class_folders(root: Path, classes: Collection[str]) -> bool:
    names = {class_name(folder.name) for folder in _subfolders(root)} if root.is_dir() else set()
    # Patients' folders may be numbered as classes are.
    return bool(names & set(classes)) and (
        names <= set(classes) or not all(map(str.isdigit, names))
    )


def _from_folders(root: Path, series: str, cache: Cache) -> Cohort:
    entries, strays, empty = [], [], []
    for folder in _subfolders(root):
        # Unpacking an archive often adds a level that is not a patient.
        inner = files.visible(folder)
        wrapped = len(inner) == 1 and inner[0].name.casefold() in (
            folder.name.casefold(),
            *WRAPPERS,
        )
        top = Path(inner[0]) if wrapped and inner[0].is_dir() else folder
        found, rest = find_scans(top, series, cache)
        strays += rest
        if not found and not any(folder.glob(f"**/{files.OWN_FOLDER}")):
            empty.append((folder.name, "the class folder holds no scans"))
        entries += _entries(found, root, class_name(folder.name))
    if not entries:
        raise InputError(
            f"{root} has no subfolders with scans. Give a folder with one subfolder for each "
            "class, or a manifest with the columns path and label."
        )
    loose = [entry.name for entry in files.visible(root) if files.is_volume(entry.name)]
    left_out = empty + [(name, "it lies outside the class folders") for name in loose]
    return Cohort(root.name, tuple(entries), left_out=tuple(left_out), notes=_stray_note(strays))


def _from_manifest(
    path: Path,
    scans: Path | None,
    features: Path | None,
    columns: Mapping[str, str],
    needed: Needed,
    regions: bool | None,
    series: str,
    cache: Cache,
) -> Cohort:
    table, roles = read_roles(path, columns, needed, MOST_FEATURE_BYTES if regions else MOST_BYTES)
    name = path.parent.name if path.stem.lower() == "manifest" else path.stem
    # The phantom's manifest has this column, so its results stay marked when read from disk.
    marks = [
        cells[i] for i, n in enumerate(table.header) if n == "synthetic" for _, cells in table.rows
    ]
    synthetic = any(mark.lower() in ("true", "yes", "1") for mark in marks)
    pathless = "patient" in roles and not (
        scans or features or roles.keys() & {"path", "accession"}
    )
    if pathless and (looks_like_regions(table, roles) if regions is None else regions):
        entries, names, notes = region_entries(path, table, roles)
        return Cohort(name, tuple(entries), synthetic, notes=notes, feature_names=names)
    rows, base = manifest_rows(table, roles), scans or path.parent
    if pathless and len(table.header) - len(roles) > SHEET_COLUMNS:
        features = path
    if features:
        entries, names, notes = feature_entries(features, rows, columns)
        if features.samefile(path):
            rest = entries[0].columns.keys() - set(names)
            entries = [replace(e, columns={n: e.columns[n] for n in sorted(rest)}) for e in entries]
        return Cohort(name, tuple(entries), synthetic, notes=notes, feature_names=names)
    if "path" in rows[0].cells:
        return Cohort(name, tuple(path_entries(rows, base, series)), synthetic)
    found, strays = find_scans(base, series, cache)
    entries, unmatched = join(rows, found, base, series)
    if len(unmatched) == len(found):
        raise InputError(
            f"{path} has no path column, and none of its ids matches one of the {len(found)} scans "
            f"under {base}. Name the column with --columns=path=NAME, or the export with --scans."
        )
    notes = _stray_note([file for file in strays if file != str(path)])
    return Cohort(name, tuple(entries), synthetic, left_out=tuple(unmatched), notes=notes)


def pick_classes(cohort: Cohort, classes: Mapping[str, Sequence[str]]) -> Cohort:
    """Keeps the labels that `classes` lists, each under its new name."""
    pairs = [(class_name(old), class_name(new)) for new, olds in classes.items() for old in olds]
    renamed, there = dict(pairs), sorted({entry.label for entry in cohort.entries} - {""})
    for old, new in pairs:
        if old not in there:
            raise InputError(f"--classes: {old!r} is not one of the labels: {', '.join(there)}.")
        if not new or renamed[old] != new:
            raise InputError(f"--classes: {old!r} must go to exactly one named class.")
    renamed[""] = ""  # a missing label stays a problem
    kept = tuple(replace(e, label=renamed[e.label]) for e in cohort.entries if e.label in renamed)
    rest = [(e.id, NOT_PICKED) for e in cohort.entries if e.label not in renamed]
    return replace(cohort, entries=kept, left_out=(*cohort.left_out, *rest))


def open_cohort(
    data: AnyPath,
    *,
    scans: AnyPath | None = None,
    columns: Mapping[str, str] | None = None,
    classes: Mapping[str, Sequence[str]] | None = None,
    series: str = "",
    skip_unreadable: bool = False,
    cache_dir: AnyPath | None = None,
    features: AnyPath | None = None,
    regions: bool | None = None,
    known_classes: Collection[str] | None = None,
) -> Cohort:
    """Lists the scans of a manifest, or of a folder with one subfolder for each class.

    Args:
        data: the manifest or the folder. A folder that holds a manifest stands for it.
        scans: where a manifest's scans are, if not beside it.
        columns: the manifest's own name for a role, as in `{"label": "PCR"}`.
        classes: the labels to keep and merge, as in `{"well": ["CT-0"], "ill": ["CT-1", "CT-2"]}`.
        series: the DICOM series to read where there are several: number, UID or description.
        skip_unreadable: go on without unusable scans, and list them, instead of stopping.
        cache_dir: where preprocessed scans are kept; by default the user's cache folder.
        features: a .npy file or a table with a row for each manifest row, in place of scans.
        regions: whether a table without paths holds region features; by default, by its looks.
        known_classes: a model's classes, for scans that it is to score. Labels are then optional:
            `data` may be one scan, and only folders with such names are class folders.
    """
    path, root = _absolute(data), None if scans is None else _absolute(scans)
    cache_folder = None if cache_dir is None else _absolute(cache_dir)
    if not path.exists():
        raise InputError(
            f"There is no {data}. --data takes a manifest or a folder of class folders."
        )
    if root and not root.is_dir():
        raise InputError(f"--scans: there is no folder {scans}.")
    if features is not None and not _absolute(features).is_file():
        raise InputError(f"--features: there is no file {features}.")
    if unknown := (columns or {}).keys() - SYNONYMS.keys():
        raise InputError(f"--columns: {min(unknown)!r} is not one of {', '.join(SYNONYMS)}.")
    cache, labelled = Cache(cache_folder), known_classes is None
    labels = {*(known_classes or ()), *(class_name(n) for v in (classes or {}).values() for n in v)}
    try:
        if path.is_dir():
            path = min((p for p in path.iterdir() if p.name.lower() in MANIFESTS), default=path)
        if not path.is_dir() and (labelled or path.name.lower().endswith(TABLES)):
            needed = [*[LABEL] * labelled, *[SCAN] * (features is None)]
            table = None if features is None else _absolute(features)
            cohort = _from_manifest(
                path, root, table, columns or {}, needed, regions, series, cache
            )
        elif root or columns or features:
            raise InputError(
                f"--scans, --columns and --features go with a manifest, but {data} is not one."
            )
        elif labelled or _are_class_folders(path, labels):
            cohort = _from_folders(path, series, cache)
        else:
            cohort = _without_labels(path, series, cache)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    cohort = replace(
        cohort, cache_dir=cache_folder, skip_unreadable=skip_unreadable, needs_labels=labelled
    )
    return pick_classes(cohort, classes) if classes else cohort

"""Finds the scans in a tree of folders, and who they belong to."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pydicom

from ctgcn.data.cohorts.cache import Cache
from ctgcn.data.names import identifier, known
from ctgcn.data.scans import files
from ctgcn.data.scans.formats import volumes
from ctgcn.data.scans.formats.dicom_files import as_text, holds_no_image, is_dicom, is_remnant
from ctgcn.data.scans.read import Files


class Header(NamedTuple):
    patient: str = ""
    hospital: str = ""
    accession: str = ""
    study: str = ""


PROBES = 9
KEYWORDS = ("PatientID", "InstitutionName", "AccessionNumber", "StudyInstanceUID")


class Found(NamedTuple):
    source: Files
    folder: str  # the subfolder or file that stands for the patient; empty if it holds several
    header: Header = Header()


def _header(file: str) -> Header | str:
    """Who an image belongs to; or "damaged", or "stray" for what is no DICOM image."""
    try:
        if not is_dicom(file):
            return "damaged" if is_remnant(file) else "stray"
        tags = [*KEYWORDS, "SOPClassUID", "Rows"]
        data = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=tags)
        patient, hospital, accession, study = (as_text(data.get(word)) for word in KEYWORDS)
    except Exception:  # reading the scan will name the cause
        return "damaged"
    if "Rows" not in data:
        return "stray" if holds_no_image(data) else "damaged"
    return Header(identifier(patient), identifier(hospital), identifier(accession), known(study))


def _headers(folder: list[str]) -> list[Header | str]:
    """A folder whose probes agree is taken as one study. Reading it checks every file later."""
    if len(folder) > 2 * PROBES:
        probes = {_header(folder[i * (len(folder) - 1) // (PROBES - 1)]) for i in range(PROBES)}
        if len(probes) == 1 and isinstance(min(probes), Header):
            return [*probes] * len(folder)
    return list(map(_header, folder))


def _survey(folder: list[str], cache: Cache) -> list[Header | str]:
    """`_header` for the files of one folder. A warm start does not open them again."""
    if not folder:
        return []
    try:
        key = f"headers {files.signature(folder)}"
    except FileNotFoundError:  # a broken link, which reading will report
        return _headers(folder)
    facts, _ = cache.get(key, lambda: (_headers(folder), {}))
    return [fact if isinstance(fact, str) else Header(*fact) for fact in facts]


def _studies(
    folders: Sequence[list[str]], cache: Cache
) -> tuple[list[tuple[Header, list[str]]], list[str]]:
    """The DICOM files of each study, and the files that are not DICOM."""
    studies: dict[tuple[str, ...], tuple[Header, list[str]]] = {}
    strays = []
    for folder in folders:
        surveyed = list(zip(folder, _survey(folder, cache), strict=True))
        strays += [file for file, header in surveyed if header == "stray"]
        damaged = [file for file, header in surveyed if header == "damaged"]
        images = [(file, header) for file, header in surveyed if isinstance(header, Header)]
        # Some anonymisers give every file a study UID of its own, which then tells nothing.
        telling = len(images) < 2 or len({header.study for _, header in images}) < len(images)
        sites = len({header.hospital for _, header in images} - {""})
        here = {}
        for file, header in images or [(damaged.pop(), Header()) for _ in damaged[:1]]:
            study = header.study if telling else ""
            # Only a patient's id and a study's UID together are trusted to join two folders.
            place = "" if header.patient and study else os.path.dirname(file)
            key = (header.patient, study, place, header.hospital if sites > 1 else "")
            here[key] = studies.setdefault(key, (header, []))[1]
            here[key].append(file)
        # A damaged file may be a slice of any study beside it.
        for members in here.values():
            members += damaged
    return list(studies.values()), strays


def _stem(file: str) -> str:
    return Path(Path(file).stem).stem if file.lower().endswith(".gz") else Path(file).stem


def find_scans(root: Path, series: str, cache: Cache) -> tuple[list[Found], list[str]]:
    """The scans under `root`, and the files that are part of none.

    A scan is a volume file, a DICOM study, or a folder of slice pictures. Each subfolder of
    `root` stands for one patient, and so does each file that lies in `root` itself.
    """
    by_top = defaultdict(list)
    for folder in files.walk(root):
        parts = Path(folder[0]).relative_to(root).parts
        by_top[parts[0] if len(parts) > 1 else ""].append(folder)
    found, strays = [], []
    for top, folders in by_top.items():
        whole = [file for folder in folders for file in folder if files.is_volume(file)]
        slices = [only for folder in folders if (only := list(filter(files.is_picture, folder)))]
        taken = {*whole, *(str(data) for file in whole for data in volumes.data_files(Path(file)))}
        others = [
            [f for f in folder if f not in taken and not files.is_picture(f)] for folder in folders
        ]
        studies, rest = _studies(others, cache)
        strays += rest
        owner = top if len({header.patient for header, _ in studies} - {""}) < 2 else ""
        found += [Found(Files(Path(file)), top or _stem(file)) for file in whole]
        for header, members in studies:
            place = Path(os.path.commonpath(members))
            found.append(Found(Files(place, series, tuple(members)), owner, header))
        if whole or studies or (not top and len(by_top) > 1):  # previews, not scans
            strays += [file for folder in slices for file in folder]
        elif top:
            found += [Found(Files(Path(only[0]).parent, only=tuple(only)), top) for only in slices]
        else:
            found += [Found(Files(Path(file)), _stem(file)) for only in slices for file in only]
    return found, strays

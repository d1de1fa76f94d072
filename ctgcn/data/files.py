"""Lists the files under a folder, and tells their kinds apart."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

NIFTI = (".nii", ".nii.gz")
ITK = (".nrrd", ".nhdr", ".mha", ".mhd")
VOLUMES = NIFTI + ITK
PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
# Marks this program's own folders, whose figures are not anyone's scans.
OWN_FOLDER = ".ctgcn"


def is_volume(file: str) -> bool:
    return file.lower().endswith(VOLUMES)


def is_picture(file: str) -> bool:
    return file.lower().endswith(PICTURES)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def walk(folder: Path) -> Iterator[list[str]]:
    """The visible files of each folder at or under `folder`. Links are followed, but not loops."""

    def visit(path: str, above: frozenset[str]) -> Iterator[list[str]]:
        real = os.path.realpath(path)
        with os.scandir(path) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        if real in above or any(entry.name == OWN_FOLDER for entry in entries):
            return
        entries = [entry for entry in entries if not is_hidden(entry.name)]
        if files := [entry.path for entry in entries if not entry.is_dir()]:
            yield files
        for entry in entries:
            if entry.is_dir():
                yield from visit(entry.path, above | {real})

    return visit(str(folder), frozenset())


def signature(files: Iterable[str]) -> str:
    """Text that changes whenever a file does. Unlike mtime, ctime cannot be set back."""
    found = ((file, os.stat(file)) for file in files)
    stamps = [(file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in found]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()

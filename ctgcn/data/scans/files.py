"""Lists the files under a folder, and tells their kinds apart."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path

AnyPath = str | os.PathLike[str]
NIFTI = (".nii", ".nii.gz")
ITK = (".nrrd", ".nhdr", ".mha", ".mhd")
VOLUMES = NIFTI + ITK
PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
ARRAYS = (".npy", ".npz")
ARCHIVES = (".zip",)
# Lists patterns for what this program wrote in a folder: its figures are not anyone's scans.
OWN_FOLDER = ".ctgcn"


def is_volume(file: str) -> bool:
    return file.lower().endswith(VOLUMES)


def is_picture(file: str) -> bool:
    return file.lower().endswith(PICTURES)


def is_array(file: str) -> bool:
    return file.lower().endswith(ARRAYS)


def is_archive(file: str) -> bool:
    return file.lower().endswith(ARCHIVES)


def has_pixels(file: str) -> bool:
    """Whether its extension alone says so."""
    return file.lower().endswith(VOLUMES + PICTURES + ARRAYS)


def may_be_dicom(file: str) -> bool:
    """DICOM files have any extension, or none."""
    return not (has_pixels(file) or is_archive(file))


def stem(file: str) -> str:
    return Path(Path(file).stem).stem if file.lower().endswith(".gz") else Path(file).stem


def visible(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries in order, without hidden ones and this program's own."""
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    if any(entry.name == OWN_FOLDER for entry in entries):
        own = Path(folder, OWN_FOLDER).read_text("utf-8").split()
        entries = [e for e in entries if not any(fnmatch(e.name, pattern) for pattern in own)]
    return [e for e in entries if not e.name.startswith(".") and e.name != "__MACOSX"]


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in visible(folder) if entry.is_dir()]


def loose_files(folder: Path) -> list[str]:
    return [entry.path for entry in visible(folder) if not entry.is_dir()]


def mark_own(folder: Path, patterns: Iterable[str]) -> None:
    file, content = folder / OWN_FOLDER, "\n".join(patterns).encode() + b"\n"
    if not file.exists() or file.read_bytes() != content:
        file.write_bytes(content)


def walk(folder: Path) -> Iterator[list[str]]:
    """The visible files of each folder at or under `folder`. Links are followed, but not loops."""

    def visit(path: str, above: frozenset[str]) -> Iterator[list[str]]:
        real = os.path.realpath(path)
        if real in above:
            return
        entries = visible(path)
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

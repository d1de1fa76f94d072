"""Tells a file that was cut short or altered from the one that a run wrote."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

from ctgcn.data.hashing import file_checksum
from ctgcn.errors import InputError
from ctgcn.reporting import store

FILE = "checksums.json"
# What results are read from. Checkpoints carry their own checksums, and a report can be redrawn.
COVERED = ("*.json", "*.csv", "*.npz", "pictures/*.npz")


def _of_list(listed: dict[str, str]) -> str:
    """The list's own checksum, so that damage to it is not blamed on another file."""
    return hashlib.sha256(json.dumps(listed).encode()).hexdigest()


def write(folder: Path, own: Collection[str] | None = None) -> None:
    """Of the files under these names; by default, of all."""
    files = {f.relative_to(folder): f for kind in COVERED for f in sorted(folder.glob(kind))}
    names = (name for name in files if name.name != FILE and (own is None or name.parts[0] in own))
    listed = {name.as_posix(): file_checksum(files[name]) for name in names}
    store.write_json(folder / FILE, listed | {FILE: _of_list(listed)})


def verify(folder: Path, names: Collection[str] | None = None) -> None:
    """Format 3 has no checksums, and passes."""
    saved = store.read_json(folder / FILE) if (folder / FILE).exists() else {}
    if not isinstance(saved, dict) or saved.pop(FILE, None) not in (None, _of_list(saved)):
        raise store.damaged(folder / FILE)
    for name in (name for name in saved if names is None or name in names):
        if not (folder / name).is_file() or file_checksum(folder / name) != saved[name]:
            raise store.damaged(folder / name)


def require(folder: Path) -> None:
    if not (folder / FILE).exists():
        raise InputError(f"{folder / FILE} is missing. Copy the whole folder again.")
    verify(folder)

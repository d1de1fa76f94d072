"""Keeps what was computed from scans, under a key of the source, the settings and the code."""

import hashlib
import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from ctgcn.data.scans.files import mark_own
from ctgcn.errors import InputError

# Facts that JSON can hold, and named arrays.
Record = tuple[Any, dict[str, np.ndarray]]


@cache
def _code_version() -> bytes:
    """Changes with the readers and the resampling, so the cache never hides a fix to them."""
    package = Path(__file__).parents[2]
    sources = sorted(
        file for part in ("data", "imaging") for file in (package / part).rglob("*.py")
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in sources)).digest()


class Cache:
    """A folder of entries that appear whole or not at all, so runs may share it or be killed."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = (folder or platformdirs.user_cache_path("ctgcn")).absolute() / "ctgcn-scans"

    def _path(self, key: str) -> Path:
        digest = hashlib.sha256(_code_version() + key.encode("utf-8", "surrogateescape"))
        return self.folder / f"{digest.hexdigest()}.npz"

    def find(self, key: str, names: Iterable[str] | None = None) -> Record | None:
        """With all arrays, or those named. Nothing, if these are absent or fail a checksum."""
        broken = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile)
        with suppress(*broken), open(self._path(key), "rb") as stream, np.load(stream) as saved:
            arrays = {name: saved[name] for name in (saved if names is None else ("facts", *names))}
            return json.loads(arrays.pop("facts").tobytes()), arrays
        return None

    def get(
        self, key: str, compute: Callable[[], Record], names: Iterable[str] | None = None
    ) -> Record:
        if found := self.find(key, names):
            return found
        facts, arrays = compute()
        text = json.dumps(facts)
        self._write(self._path(key), arrays | {"facts": np.frombuffer(text.encode(), np.uint8)})
        return json.loads(text), arrays

    def _write(self, path: Path, arrays: dict[str, Any]) -> None:
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            mark_own(self.folder, ["*"])
            with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".part", delete=False) as part:
                np.savez(part, **arrays)
            os.replace(part.name, path)
        except OSError as error:
            raise InputError(
                f"Cannot write to the cache in {self.folder}: {error.strerror}. "
                "Name another folder with --cache_dir."
            ) from error

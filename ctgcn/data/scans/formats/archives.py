"""Zip archives, as a PACS exports a study."""

import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ctgcn.data.scans.scan import ScanError

MOST_BYTES, MOST_MEMBERS = 2**33, 100_000


def members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The files, without the hidden ones that macOS adds."""
    return [
        member
        for member in archive.infolist()
        if not member.is_dir() and not member.filename.rpartition("/")[2].startswith(".")
    ]


@contextmanager
def unpacked(paths: Sequence[str]) -> Iterator[Path]:
    """A private temporary folder with the archives' files."""
    with tempfile.TemporaryDirectory(prefix="ctgcn-") as folder:
        for number, path in enumerate(paths):
            with zipfile.ZipFile(path) as archive:
                found = members(archive)
                if len(found) > MOST_MEMBERS or sum(m.file_size for m in found) > MOST_BYTES:
                    limit = f"the limit is {MOST_BYTES >> 30} GB and {MOST_MEMBERS} files"
                    raise ScanError("the archive is too large for one scan", f"{limit}; unpack it")
                if any(member.flag_bits & 1 for member in found):
                    raise ScanError("the archive needs a password", "unpack it")
                if len({member.filename for member in found}) < len(found):
                    detail = "one would overwrite another; pack it again with its folders"
                    raise ScanError("files in the archive have the same name", detail)
                archive.extractall(Path(folder, str(number)), found)
        yield Path(folder)

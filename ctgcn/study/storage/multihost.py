"""A study on several hosts, which need not share a disk: the leader alone has the workdir."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from ctgcn.data.scans.files import AnyPath
from ctgcn.errors import InputError
from ctgcn.study.storage.workdir import claim, digest
from ctgcn.training.hardware import hosts


def copy_from_leader(folder: Path, patterns: list[str]) -> None:
    """Gives every host the leader's files, so that all of them skip the same work."""
    if not hosts.joined():
        return
    files = (file for pattern in patterns for file in folder.glob(pattern) if file.is_file())
    found = [str(file.relative_to(folder)) for file in files]
    for name in hosts.gather("\n".join(found).encode())[0].decode().splitlines():
        content = hosts.gather((folder / name).read_bytes() if hosts.leads() else b"")[0]
        if not hosts.leads():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


@contextmanager
def claim_together(
    workdir: AnyPath | None, cohort_name: str, run: dict[str, Any], scans: pd.DataFrame
) -> Iterator[Path]:
    """The workdir for the leader, and a scratch folder for every other host."""
    if len(set(hosts.gather(digest(run).encode()))) > 1:
        raise InputError(
            "The hosts differ in their data, settings or versions. Make them the same."
        )
    with ExitStack() as stack:
        refusal = ""
        try:
            place = (
                claim(workdir, cohort_name, run, scans)
                if hosts.leads()
                else tempfile.TemporaryDirectory()
            )
            folder = Path(stack.enter_context(place))  # type: ignore[arg-type]
        except InputError as error:
            refusal = str(error)
        if refusal := hosts.gather(os.fsencode(refusal))[0].decode(errors="replace"):
            raise InputError(refusal)
        yield folder

"""Keeps unfinished fits on disk, so that an interrupted study goes on where it stopped."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ctgcn.training.loop import State

SECONDS = 20
WORTH_KEEPING_SECONDS = 0.2


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """The file is whole or as it was, after a kill, a power cut or a full disk alike."""
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f".{path.name}.part")
    try:
        with open(part, "wb") as stream:
            np.savez(stream, **arrays)
            stream.flush()
            os.fsync(stream.fileno())
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as saved:
        return dict(saved)


class Journal:
    """The latest state of each fit, written every few seconds. It needs a folder to keep any."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self.written = folder, time.monotonic()
        self.waiting: dict[str, State] = {}

    def resume(self, name: str, fresh: State) -> State:
        if self.folder is None or not (path := self.folder / f"{name}.npz").exists():
            return fresh
        return jax.tree.unflatten(jax.tree.structure(fresh), read_arrays(path).values())

    def note(self, states: Mapping[str, State]) -> None:
        self.waiting |= states
        if time.monotonic() - self.written >= SECONDS:
            self.write()

    def write(self) -> None:
        for name, state in self.waiting.items() if self.folder else ():
            leaves = {str(number): leaf for number, leaf in enumerate(jax.tree.leaves(state))}
            write_arrays(Path(self.folder or "", f"{name}.npz"), leaves)
        self.waiting, self.written = {}, time.monotonic()

    def once(self, name: str, compute: Callable[[], Mapping[str, Any]]) -> Mapping[str, Any]:
        """Named arrays from a step that cannot be taken in turns."""
        path, began = self.folder and self.folder / f"{name}.npz", time.monotonic()
        if path and path.exists():
            return read_arrays(path)
        arrays = compute()
        if path and time.monotonic() - began >= WORTH_KEEPING_SECONDS:
            write_arrays(path, arrays)
        return arrays

    def forget(self, name: str) -> None:
        """For a fit whose results are safely stored."""
        self.waiting.pop(name, None)
        if self.folder:
            (self.folder / f"{name}.npz").unlink(missing_ok=True)

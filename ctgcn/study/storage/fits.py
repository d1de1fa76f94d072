"""Finished fits in a workdir: for resuming, for the model, and for another study to reuse."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ctgcn.methods.base import Fitted, Predictions
from ctgcn.reporting import store
from ctgcn.study.storage.workdir import PROGRESS
from ctgcn.training import checkpoints

# In a checkpoint's folder: the fit that wrote it. Edited code puts another fit in the same place.
OWNER = "fit.txt"


class Outputs(NamedTuple):
    """All of a fit but its state."""

    info: Mapping[str, Any]
    losses: np.ndarray
    predictions: Predictions | None


class Fits:
    """Networks lie in fits/ and stay; other fits lie in .progress/ until the run has finished.

    Args:
        in_model: by a fit's name, the folder under model/ that its state goes to.
    """

    def __init__(self, workdir: Path, in_model: Mapping[str, str] | None = None) -> None:
        self.workdir, self.in_model = workdir, in_model or {}

    def _file(self, name: str, is_network: bool) -> Path:
        return self.workdir / (
            f"fits/{name}/outputs.npz" if is_network else f"{PROGRESS}/{name}.npz"
        )

    def _place(self, name: str) -> str:
        return f"model/{self.in_model[name]}" if name in self.in_model else f"fits/{name}/state"

    def save(self, name: str, state: Mapping[str, Any], outputs: Outputs, is_network: bool) -> None:
        """The outputs are written last, so they mark the fit as whole."""
        place = self._place(name) if state and (is_network or name in self.in_model) else ""
        if place:
            checkpoints.save(self.workdir / place, state)
            store.write_text(self.workdir / place / OWNER, name)
        given = outputs.predictions._asdict() if outputs.predictions else {}
        arrays: Any = {key: value for key, value in given.items() if value is not None}
        notes = json.dumps(
            {"info": outputs.info, "state": place, "empty": not state}, default=store.plain
        )
        np.savez(content := io.BytesIO(), notes=notes, losses=outputs.losses, **arrays)
        self._file(name, is_network).parent.mkdir(parents=True, exist_ok=True)
        store.write_bytes(self._file(name, is_network), content.getvalue())

    def _read(self, name: str) -> tuple[dict[str, Any], Outputs] | None:
        files = (self._file(name, is_network) for is_network in (True, False))
        if not (file := next(filter(Path.exists, files), None)):
            return None
        arrays = store.read_arrays(file)
        notes, losses = json.loads(arrays.pop("notes").item()), arrays.pop("losses")
        owner = self.workdir / notes["state"] / OWNER
        if notes["state"] and not (owner.exists() and owner.read_bytes() == name.encode()):
            return None
        if name in self.in_model and not notes["empty"] and notes["state"] != self._place(name):
            return None  # the methods were changed, and the model needs it elsewhere
        return notes, Outputs(notes["info"], losses, Predictions(**arrays) if arrays else None)

    def outputs(self, name: str) -> Outputs | None:
        found = self._read(name)
        return found and found[1]

    def fitted(self, name: str) -> Fitted:
        """With its state, from its Orbax checkpoint."""
        if not (found := self._read(name)):
            raise LookupError("This method has no first step.")
        folder, mend = self.workdir / found[0]["state"], "Delete it, and that fit starts again."
        state = checkpoints.restore(folder, mend) if found[0]["state"] else {}
        return Fitted(state, found[1].info, found[1].losses)

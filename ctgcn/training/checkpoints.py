"""Trees of arrays on disk, in Orbax's format."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from ctgcn.errors import InputError


def _checkpointer() -> ocp.Checkpointer:
    """Each process has its own folders, so none waits for another."""
    rank = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=rank, active_processes={rank})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def save(folder: Path, tree: Any) -> None:
    """Writes nested dictionaries of arrays. The folder appears whole or not at all."""
    for remnant in folder.parent.glob(f"{folder.name}.orbax*"):
        shutil.rmtree(remnant)
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(folder.resolve(), jax.tree.map(np.asarray, tree), force=True)
    except ValueError as error:  # how TensorStore reports a full disk
        code = re.search(r"os_error_code='(\d+)'", str(error))
        if not code:
            raise
        raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
    # Orbax notes the folder's absolute path in this marker, and models get shared.
    (folder / "commit_success.txt").write_text("Checkpoint commit was successful.\n")


def restore(folder: Path) -> Any:
    """The saved tree as NumPy arrays, whatever devices wrote it."""
    try:
        with _checkpointer() as checkpointer:
            return checkpointer.restore(folder.resolve())
    except Exception as error:  # Orbax and TensorStore have no class of their own for this
        raise InputError(
            f"The checkpoint {folder} is missing or damaged. Copy it again."
        ) from error

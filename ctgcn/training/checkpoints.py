"""Trees of arrays on disk, in Orbax's format."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp


def save(folder: Path, tree: Any) -> None:
    """Writes nested dictionaries of arrays. The folder appears whole or not at all."""
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder.resolve(), jax.tree.map(np.asarray, tree), force=True)
    # Orbax notes the folder's absolute path in this marker, and models get shared.
    (folder / "commit_success.txt").write_text("Checkpoint commit was successful.\n")


def restore(folder: Path) -> Any:
    """The saved tree as NumPy arrays, whatever devices wrote it."""
    with ocp.PyTreeCheckpointer() as checkpointer:
        return checkpointer.restore(folder.resolve())

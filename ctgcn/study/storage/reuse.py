"""Takes over networks that are already trained: another workdir's, or an earlier release's own."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ctgcn.methods.base import Predictions
from ctgcn.reporting import store
from ctgcn.study.storage import format3
from ctgcn.study.storage.fits import Fits, Outputs
from ctgcn.study.storage.workdir import digest
from ctgcn.training import checkpoints

if TYPE_CHECKING:
    from ctgcn.study.runner import Job

# Reads a fit's state and outputs.
Reader = Callable[[], tuple[Mapping[str, Any], Outputs]]


def networks(jobs: Iterable["Job"]) -> dict[str, "Job"]:
    return {job.name: job for last in jobs for job in last.with_needs() if job.step.is_network}


def stored_networks(folder: Path, jobs: Iterable["Job"]) -> dict[str, Reader]:
    """Those of the jobs' networks that the workdir has."""
    fits = Fits(folder)

    def read(name: str) -> tuple[Mapping[str, Any], Any]:
        return fits.fitted(name).state, fits.outputs(name)

    return {name: partial(read, name) for name in networks(jobs) if fits.outputs(name)}


def _released(file: Path, place: Path, kind: str) -> tuple[Mapping[str, Any], Outputs]:
    saved = store.read_arrays(file)
    if kind == "pretrained":
        return checkpoints.restore(place) if place.exists() else {}, Outputs(
            {}, saved["vendor"], None
        )
    state, scores = checkpoints.restore(place), saved["scores"]
    scores = np.full_like(scores, 1 / scores.shape[1]) if kind == "backbone" else scores
    predictions = Predictions(scores, saved["features"])
    return state, Outputs(format3.network_info(state), saved["cnn"], predictions)


def released_networks(
    folder: Path, jobs: Iterable["Job"], settings: Mapping[str, Any]
) -> dict[str, Reader]:
    """As `stored_networks` for format 3, and jobs that were made from these settings."""
    found: dict[str, Reader] = {}
    for name, job in networks(jobs).items():
        fold, kind = f"seed{job.fold.seed}-fold{job.fold.number}", job.step.checkpoint
        own = (
            folder
            / "fits"
            / f"{fold}-{digest(format3.network_values(settings), job.fold.target)[:12]}"
        )
        is_main = not any(path.is_dir() for path in own.glob("*"))
        place = (folder / "model" / (fold * job.step.per_fold) if is_main else own) / kind
        if kind and (own / "outputs.npz").exists() and (place.exists() or kind == "pretrained"):
            found[name] = partial(_released, own / "outputs.npz", place, kind)
    return found

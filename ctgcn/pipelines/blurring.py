"""Training images of a fold's smallest class gain blurred copies. Held-out images never do."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import log_softmax, softmax

from ctgcn.data.cohorts.cases import Cases
from ctgcn.pipelines.plan import Job
from ctgcn.training.loop import Params

COPIES = 4


def _smallest(job: Job) -> int | None:
    if job.config.blur != "smallest" or job.config.tuning == "frozen":
        return None
    return int(np.bincount(job.target[job.target >= 0], minlength=len(job.prior)).argmin())


def rows(jobs: Iterable[Job]) -> np.ndarray:
    """For each copy that any of the jobs needs, its original's row."""
    needed = np.any([job.target == _smallest(job) for job in jobs], 0)
    return np.flatnonzero(needed).repeat(COPIES).astype(np.int32)


def copies(cases: Cases, copied: np.ndarray) -> Iterator[np.ndarray]:
    for image in cases.volumes(list(copied[::COPIES])):
        from ctgcn.imaging.slices import blurred  # slow to load

        yield from (copy.astype(image.dtype) for copy in blurred(image))


def target(job: Job, copied: np.ndarray) -> np.ndarray:
    own = job.target[copied]
    return np.append(job.target, np.where(own == _smallest(job), own, -1))


def corrected(scores: np.ndarray, job: Job) -> tuple[np.ndarray, np.ndarray]:
    """The scores without the copies' pull towards their class, and what that adds to each logit.

    They make it seem up to five times as common, but less so the better a network tells them from
    originals. So the pull is measured, on the training originals.
    """
    if (smallest := _smallest(job)) is None:
        return scores, np.zeros(scores.shape[1], np.float32)
    shifts = -np.linspace(0, np.log(1 + COPIES), 33)[:, None] * np.eye(scores.shape[1])[smallest]
    logits, training = np.log(scores.clip(1e-300)), job.target >= 0
    tried = log_softmax(logits[training] + shifts[:, None], 2)
    shift = shifts[tried[:, np.arange(training.sum()), job.target[training]].sum(1).argmax()]
    return softmax(logits + shift, 1), shift.astype(np.float32)


def shifted(params: Params, shift: np.ndarray) -> Params:
    head = params["params"]["head"]
    head = head | {"bias": head["bias"] + np.pad(shift, (0, len(head["bias"]) - len(shift)))}
    return params | {"params": params["params"] | {"head": head}}

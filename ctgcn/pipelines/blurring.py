"""Training images of a fold's smallest class gain blurred copies. Held-out images never do."""

from collections.abc import Iterable, Iterator

import numpy as np

from ctgcn.data.cases import Cases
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


def without_bias(params: Params, job: Job) -> Params:
    """Copies make their class seem five times as common. This takes that out of the head."""
    if (smallest := _smallest(job)) is None:
        return params
    head = params["params"]["head"]
    bias = head["bias"] - np.float32(np.log(1 + COPIES)) * (
        np.arange(len(head["bias"])) == smallest
    )
    return params | {"params": params["params"] | {"head": head | {"bias": bias}}}

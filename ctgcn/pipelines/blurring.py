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


def bias(job: Job, outputs: int) -> np.ndarray:
    """What the copies add to each logit: they make their class seem five times as common."""
    return np.log1p(COPIES * (np.arange(outputs) == _smallest(job)), dtype=np.float32)


def without_bias(params: Params, job: Job) -> Params:
    head = params["params"]["head"]
    head = head | {"bias": head["bias"] - bias(job, len(head["bias"]))}
    return params | {"params": params["params"] | {"head": head}}

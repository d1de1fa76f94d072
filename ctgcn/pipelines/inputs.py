"""The first stage of every experiment: from a cohort to the network's inputs."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from math import prod

import numpy as np
import pandas as pd

from ctgcn.config import PAPER_SHAPE, PHANTOM_SHAPE, Config
from ctgcn.data.cohorts.cache import Cache
from ctgcn.data.cohorts.cases import Cases, read_cases
from ctgcn.data.cohorts.entry import Cohort
from ctgcn.data.cohorts.images import grey
from ctgcn.data.cohorts.prepare import Preparation
from ctgcn.errors import InputError
from ctgcn.imaging.view import volume_input
from ctgcn.reporting.console import Console

ALIGNMENT = 64


def with_shape(cohort: Cohort, config: Config, console: Console) -> Config:
    if config.shape or not cohort.synthetic:
        return config
    small, usual = ("x".join(map(str, shape)) for shape in (PHANTOM_SHAPE, PAPER_SHAPE))
    console.say(
        f"The synthetic phantom runs at {small}, smaller than the usual {usual}, to be quick."
    )
    return replace(config, shape=PHANTOM_SHAPE)


def volumes(config: Config) -> Preparation:
    shape, lungs = config.shape or PAPER_SHAPE, config.lungs
    return Preparation(partial(volume_input, shape=shape, lungs=lungs), f"volume {shape} {lungs}")


def images(config: Config) -> Preparation:
    from ctgcn.imaging import slices  # slow to load

    steps, size = config.steps, (config.shape[0], config.shape[1])
    return Preparation(
        lambda scan: slices.prepare(grey(scan), steps, size).astype(np.float16),
        f"image {size} {steps}",
        lambda image: image[..., 0],
        is_2d=True,
    )


def read(cohort: Cohort, preparation: Preparation | None, console: Console) -> Cases:
    if (preparation is None) != bool(cohort.feature_names):
        raise InputError(
            "This takes scans. Features go with graph_cv, and tables of regions with copd_cv."
            if preparation
            else "This takes features: give a manifest as --data, and --features=FILE."
        )
    if preparation is None:
        return read_cases(cohort)
    with console.progress("Reading", len(cohort.entries)) as bar:
        return read_cases(cohort, preparation, bar.update)


def load(
    cases: Cases, memory: float = np.inf, more: Iterable[np.ndarray] = (), added: int = 0
) -> np.ndarray:
    """All inputs, and `added` `more`, in one array; on disk, if over half of `memory`."""
    count = len(cases.table) + added
    inputs = chain(cases.volumes(range(len(cases.table))), more)
    first = next(inputs)
    shape, size = (count, *first.shape), count * prod(first.shape) * first.itemsize
    if size <= memory / 2:
        # Aligned, so that JAX's CPU devices share it instead of copying it.
        raw = np.empty(size + ALIGNMENT, np.uint8)
        found = raw[-raw.ctypes.data % ALIGNMENT :][:size].view(first.dtype).reshape(shape)
        for row, one in enumerate(chain([first], inputs)):
            found[row] = one
        return found
    folder = Cache(cases.cohort.cache_dir).folder
    if size > shutil.disk_usage(folder).free:
        raise InputError(
            f"The inputs need {size / 2**30:.0f} GB, more than memory or {folder} can hold. "
            "Name a larger disk with --cache_dir, or lower --shape."
        )
    with tempfile.TemporaryFile(dir=folder) as stream:
        stream.writelines(one.tobytes() for one in chain([first], inputs))
        stream.flush()
        return np.memmap(stream, first.dtype, "r", shape=shape)


def encode(names: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each name's place among the sorted names, and those names. An unknown one is -1."""
    found = sorted(set(names) - {""})
    return pd.Index(found).get_indexer(names).astype(np.int32), found

"""The first stage of every experiment on volumes: from a cohort to the network's inputs."""

from collections.abc import Sequence
from math import prod

import numpy as np
import pandas as pd
import psutil

from ctgcn.config import PAPER_SHAPE, PHANTOM_SHAPE, Config
from ctgcn.data.cases import Cases, read_cases
from ctgcn.data.entry import Cohort
from ctgcn.data.prepare import Preparation
from ctgcn.errors import InputError
from ctgcn.imaging.resample import network_input
from ctgcn.reporting.console import Console

ALIGNMENT = 64


def input_shape(cohort: Cohort, config: Config, console: Console) -> tuple[int, ...]:
    if config.shape or not cohort.synthetic:
        return config.shape or PAPER_SHAPE
    small, usual = ("x".join(map(str, shape)) for shape in (PHANTOM_SHAPE, PAPER_SHAPE))
    console.say(
        f"The synthetic phantom runs at {small}, smaller than the usual {usual}, to be quick."
    )
    return PHANTOM_SHAPE


def preparation(shape: Sequence[int]) -> Preparation:
    return Preparation(
        lambda scan: network_input(scan.voxels, scan.affine, scan.hounsfield, shape),
        f"volume {tuple(shape)}",
    )


def read_volumes(cohort: Cohort, shape: Sequence[int], console: Console) -> Cases:
    with console.progress("Reading", len(cohort.entries)) as bar:
        return read_cases(cohort, preparation(shape), bar.update)


def load_volumes(cases: Cases, shape: Sequence[int]) -> np.ndarray:
    """All inputs in one array, aligned so that JAX's CPU devices share it instead of copying it."""
    count = len(cases.table)
    size = 4 * count * prod(shape)
    if size > psutil.virtual_memory().total:
        raise InputError(
            f"The inputs need {size / 2**30:.0f} GB, more than there is. Lower --shape."
        )
    raw = np.empty(size + ALIGNMENT, np.uint8)
    volumes = raw[-raw.ctypes.data % ALIGNMENT :][:size].view(np.float32).reshape(count, *shape)
    for row, volume in enumerate(cases.volumes(range(count))):
        volumes[row] = volume
    return volumes


def encode(names: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each name's place among the sorted names, and those names. An unknown one is -1."""
    found = sorted(set(names) - {""})
    return pd.Index(found).get_indexer(names).astype(np.int32), found

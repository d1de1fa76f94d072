"""From a cohort's columns to the graph's clusters and phenotypes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctgcn.config import Config
from ctgcn.data.cohorts.columns import find_column, require_columns
from ctgcn.data.names import folded, known
from ctgcn.errors import InputError

AGE_YEARS = 2.0
# Dense blocks take about 64 bytes for each pair of scans in a cluster.
MOST_DENSE_PAIRS = 4096**2
NEIGHBOURS = 20

# For each column that the config names, every scan's category or number. None is unknown.
Cells = Mapping[str, Sequence[Any]]


class Links(NamedTuple):
    cluster: np.ndarray
    phenotypes: np.ndarray
    tolerance: np.ndarray


def _parse(spec: str) -> tuple[str, float | None]:
    """A phenotype's column, and how near its numbers must be to match: `age:5`."""
    if found := re.fullmatch(r"(.+):\s*(\d+\.?\d*|\.\d+)", spec):
        return found[1], float(found[2])
    return spec, None


def _cells(cells: pd.Series, spec: str, numeric: bool | None) -> list[Any]:
    """With `numeric` open, ages are numbers and all else categories."""
    text = cells.map(lambda cell: folded(known(cell)))
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    odd = text[(text != "") & ~np.isfinite(numbers)]
    if numeric or (numeric is None and cells.name == "age" and odd.empty):
        if len(odd):
            raise InputError(
                f"--phenotypes={spec} needs numbers, but scan {odd.index[0] + 1} has text."
            )
        return [None if np.isnan(number) else float(number) for number in numbers]
    if numeric is None and odd.empty and numbers[numbers % 1 > 0].nunique() > 20:
        raise InputError(
            f"--phenotypes: {spec} is a measurement, which seldom matches exactly. Say how near "
            f"counts as the same, as in {spec}:0.5."
        )
    return [cell or None for cell in text]


def read(columns: pd.DataFrame, config: Config, required: bool = False) -> Cells:
    """A column that is absent is unknown throughout, unless it is `required`."""
    wanted: dict[str, tuple[str, bool | None]] = {}
    for spec in config.phenotypes:
        name, tolerance = _parse(spec)
        wanted[spec] = name, None if tolerance is None else True
    wanted |= {name: (name, False) for name in config.clusters}
    found = {}
    for spec, (name, numeric) in wanted.items():
        if required:
            require_columns(
                columns, [name], "clusters" if spec in config.clusters else "phenotypes"
            )
        column = find_column(columns, name)
        found[spec] = _cells(columns[column], spec, numeric) if column else [None] * len(columns)
    return found


def encode(cells: Cells, count: int, config: Config) -> Links:
    clusters = () if "clusters" in config.without else config.clusters
    names = [repr([cells[name][row] for name in clusters]) for row in range(count)]
    specs = () if "phenotypes" in config.without else config.phenotypes
    values, tolerance = np.empty((count, len(specs)), np.float32), np.zeros(len(specs), np.float32)
    for place, spec in enumerate(specs):
        if any(isinstance(cell, float) for cell in cells[spec]):
            near = _parse(spec)[1]
            values[:, place] = [cell if isinstance(cell, float) else np.nan for cell in cells[spec]]
            tolerance[place] = AGE_YEARS if near is None else near
        else:
            codes = pd.factorize(np.array(cells[spec], object))[0]
            values[:, place] = np.where(codes < 0, np.nan, codes)
    return Links(pd.factorize(np.array(names, object))[0], values, tolerance)


def neighbours(cluster: np.ndarray, config: Config) -> int | None:
    """How many neighbours each scan hears from; None for its whole cluster."""
    dense = (np.bincount(cluster) ** 2).sum() <= MOST_DENSE_PAIRS
    return config.neighbours or (None if dense else NEIGHBOURS)

"""Brings a cohort's images to the devices: at once if they fit, else a turn's worth at a time."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array


class Batches(NamedTuple):
    """The images of a few steps."""

    rows: Any  # (steps, batch)
    images: Any  # those rows of the cohort, if they are streamed

    def take(self, resident: Array | None, step: Array) -> Array:
        return self.images[step] if resident is None else resident[self.rows[step]]


class Feed:
    def __init__(self, images: np.ndarray, room: int) -> None:
        """`room` is a device's memory. Images that lie on disk are always streamed."""
        self.images, self.room = images, room
        self.streams = isinstance(images, np.memmap) or images.nbytes > room // 2
        self.resident = None if self.streams else images

    def steps_at_once(self, wanted: int, batch_size: int, side_by_side: int) -> int:
        fitting = self.room // (16 * side_by_side * batch_size * self.images[0].nbytes)
        return max(1, min(wanted, fitting) if self.streams else wanted)

    def batches(self, rows: np.ndarray) -> Batches:
        return Batches(rows, np.asarray(self.images[rows]) if self.streams else None)

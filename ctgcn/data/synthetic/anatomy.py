"""What the synthetic cohorts share: a chest, and the scanners that image it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import ClassVar

import numpy as np
from scipy import ndimage

from ctgcn.data.scans.scan import Scan
from ctgcn.data.scans.values import standardise

# Each vendor's kernel (positive sharpens, negative smooths), noise and offset, in HU.
VENDORS = {
    "Vendor A": (-0.8, 15, 0),
    "Vendor B": (0.0, 30, 12),
    "Vendor C": (1.2, 25, -10),
    "Vendor D": (-0.4, 70, 6),
    "Vendor E": (0.6, 55, -16),
    "Vendor F": (2.0, 12, 18),
}


def inside(radius: np.ndarray, sharpness: float = 20) -> np.ndarray:
    return np.clip((1 - radius) * sharpness + 0.5, 0, 1)


class Chest:
    """One patient's build, on a grid that runs from -1 to 1 along each axis."""

    def __init__(self, rng: np.random.Generator, shape: tuple[int, int, int]) -> None:
        self.shape = shape
        self.x, self.y, self.z = np.meshgrid(
            *(np.linspace(-1, 1, n, dtype="f") for n in shape), indexing="ij", sparse=True
        )
        self.build = rng.uniform(0.92, 1.05, 3)
        self.shift = np.append(rng.normal(0, 0.02, 2), 0)
        self.lung_size = np.array([0.3, 0.46, 0.95]) * self.build
        self.centres = [self._place([side * 0.4, 0, -0.05]) for side in (-1, 1)]

    def _place(self, point: list[float]) -> np.ndarray:
        return self.shift + np.array(point) * self.build

    def _organ(self, centre: list[float], size: list[float]) -> np.ndarray:
        return inside(self.radius(self._place(centre), np.array(size) * self.build), 10)

    def radius(self, centre: np.ndarray, size: np.ndarray) -> np.ndarray:
        """0 at an ellipsoid's centre and 1 on its surface."""
        axes = zip((self.x, self.y, self.z), centre.astype("f"), size.astype("f"), strict=True)
        return np.sqrt(sum(((axis - middle) / half) ** 2 for axis, middle, half in axes))

    def vessels(self, rng: np.random.Generator) -> np.ndarray:
        """Curves that fan out from each hilum and thin as they go."""
        along = np.linspace(0, 1, 40)[:, None, None]
        drawn, shape = np.zeros(self.shape, np.float32), np.array(self.shape)
        for centre in self.centres:
            hilum = centre * [0.4, 1, 1]
            heading, bend = rng.normal(size=(2, 14, 3))
            heading[:, 0] = np.abs(heading[:, 0]) * np.sign(hilum[0]) * 1.5
            heading /= np.linalg.norm(heading, axis=1, keepdims=True)
            curve = along * heading * [1.8, 1, 1] + 0.15 * along**2 * bend
            points = hilum + curve * self.lung_size
            index = np.clip(((points + 1) / 2 * shape).astype(int), 0, shape - 1)
            np.maximum.at(drawn, tuple(np.moveaxis(index, -1, 0)), 1 - 0.7 * along[..., 0])
        return ndimage.gaussian_filter(drawn, (0.6, 0.6, 0.4))

    def around(self, lung: np.ndarray) -> np.ndarray:
        """The whole chest in HU, whose lungs take their values from `lung`."""
        lungs = np.maximum(*(inside(self.radius(at, self.lung_size)) for at in self.centres))
        lungs *= 1 - self._organ([-0.1, 0.22, -0.35], [0.27, 0.26, 0.45])
        muscle = self._organ([0, 0, 0], [0.8, 0.6, 9])
        spine = self._organ([0, -0.42, 0], [0.1, 0.11, 9])
        tissue = -90 + 135 * muscle + 550 * spine
        tissue += lungs * (lung - tissue)
        return -1000 + self._organ([0, 0, 0], [0.9, 0.7, 9]) * (tissue + 1000)


def scanned(
    rng: np.random.Generator, chest: np.ndarray, vendor: str, spacing: Sequence[float]
) -> Scan:
    """The chest as that vendor's scanner shows it."""
    sharpen, noise, offset = VENDORS[vendor]
    image = chest + offset + noise * rng.standard_normal(chest.shape, np.float32)
    image += sharpen * (image - ndimage.gaussian_filter(image, (1, 1, 0)))
    return standardise(Scan(image.round().astype(np.int16), np.diag([*spacing, 1])))


@dataclass(frozen=True)
class Synthetic:
    """A patient whose scan follows from these fields alone."""

    number: int
    ill: bool
    vendor: str
    shape: ClassVar[tuple[int, int, int]]

    def size(self) -> int:
        return 2 * prod(self.shape)

    def signature(self) -> str:
        return repr(self)

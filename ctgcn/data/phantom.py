"""A synthetic cohort of chests, with and without ground-glass lesions."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from ctgcn.config import PHANTOM_PATIENTS
from ctgcn.data.entry import Cohort, Entry
from ctgcn.data.scan import Scan, standardise
from ctgcn.errors import InputError

SHAPE, SPACING = (64, 64, 32), (5.5, 5.5, 9.0)
MOST_PATIENTS = 100_000
# Each vendor's kernel (positive sharpens, negative smooths), noise and offset, in HU.
VENDORS = {
    "Vendor A": (-0.8, 15, 0),
    "Vendor B": (0.0, 30, 12),
    "Vendor C": (1.2, 25, -10),
    "Vendor D": (-0.4, 70, 6),
    "Vendor E": (0.6, 55, -16),
    "Vendor F": (2.0, 12, 18),
}
HOSPITALS = 5
X, Y, Z = np.meshgrid(
    *(np.linspace(-1, 1, n, dtype="f") for n in SHAPE), indexing="ij", sparse=True
)


def _radius(centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    """0 at an ellipsoid's centre and 1 on its surface."""
    axes = zip((X, Y, Z), centre.astype("f"), size.astype("f"), strict=True)
    return np.sqrt(sum(((axis - middle) / half) ** 2 for axis, middle, half in axes))


def _inside(radius: np.ndarray, sharpness: float = 20) -> np.ndarray:
    return np.clip((1 - radius) * sharpness + 0.5, 0, 1)


def _vessels(rng: np.random.Generator, hila: list[np.ndarray], size: np.ndarray) -> np.ndarray:
    """Curves that fan out from each hilum and thin as they go."""
    along = np.linspace(0, 1, 40)[:, None, None]
    drawn = np.zeros(SHAPE, np.float32)
    for hilum in hila:
        heading, bend = rng.normal(size=(2, 14, 3))
        heading[:, 0] = np.abs(heading[:, 0]) * np.sign(hilum[0]) * 1.5
        heading /= np.linalg.norm(heading, axis=1, keepdims=True)
        points = hilum + (along * heading * [1.8, 1, 1] + 0.15 * along**2 * bend) * size
        index = np.clip(((points + 1) / 2 * SHAPE).astype(int), 0, np.array(SHAPE) - 1)
        np.maximum.at(drawn, tuple(np.moveaxis(index, -1, 0)), 1 - 0.7 * along[..., 0])
    return ndimage.gaussian_filter(drawn, (0.6, 0.6, 0.4))


def _chest(rng: np.random.Generator, ill: bool) -> np.ndarray:
    build = rng.uniform(0.92, 1.05, 3)
    shift = np.append(rng.normal(0, 0.02, 2), 0)
    lung_size = np.array([0.3, 0.46, 0.95]) * build

    def organ(centre: list[float], size: list[float]) -> np.ndarray:
        return _inside(_radius(shift + np.array(centre) * build, np.array(size) * build), 10)

    centres = [shift + np.array([side * 0.4, 0, -0.05]) * build for side in (-1, 1)]
    lungs = np.maximum(*(_inside(_radius(centre, lung_size)) for centre in centres))
    lungs *= 1 - organ([-0.1, 0.22, -0.35], [0.27, 0.26, 0.45])
    lung = rng.normal(-850, 20) - 35 * Y  # blood pools at the back
    lung = lung + 1100 * _vessels(rng, [centre * [0.4, 1, 1] for centre in centres], lung_size)

    # Disease is anything from barely there to widespread, and some healthy lungs have a patch.
    severity = rng.beta(1.6, 1.3) if ill else 0.2 * rng.random()
    patches = 1 + rng.poisson(9 * severity) if ill else int(rng.random() < 0.35)
    haze = np.zeros(SHAPE, np.float32)
    for _ in range(patches):
        heading = rng.normal(size=3) - [0, 0.5, 0.3]  # mostly peripheral, at the back and base
        place = heading / np.linalg.norm(heading) * rng.uniform(0.45, 0.8) * lung_size
        size = rng.uniform(0.7, 1.3, 3) * (0.12 + 0.14 * severity) * [1, 1, 1.3]
        patch = _inside(_radius(centres[rng.integers(2)] + place, size), 2)
        haze = np.maximum(haze, patch * rng.uniform(0.7, 1.1) * (220 + 330 * severity))

    tissue = (
        -90 + 135 * organ([0, 0, 0], [0.8, 0.6, 9]) + 550 * organ([0, -0.42, 0], [0.1, 0.11, 9])
    )
    tissue += lungs * (np.minimum(lung + haze, 40) - tissue)
    return -1000 + organ([0, 0, 0], [0.9, 0.7, 9]) * (tissue + 1000)


@dataclass(frozen=True)
class Phantom:
    number: int
    ill: bool
    vendor: str

    def size(self) -> int:
        return 2 * X.size * Y.size * Z.size

    def signature(self) -> str:
        return repr(self)

    def read(self) -> Scan:
        rng = np.random.default_rng(self.number)
        sharpen, noise, offset = VENDORS[self.vendor]
        image = _chest(rng, self.ill) + offset + noise * rng.standard_normal(SHAPE, np.float32)
        image += sharpen * (image - ndimage.gaussian_filter(image, (1, 1, 0)))
        return standardise(Scan(image.round().astype(np.int16), np.diag([*SPACING, 1])))


def phantom_cohort(
    patients: int = PHANTOM_PATIENTS, cache_dir: str | os.PathLike[str] | None = None
) -> Cohort:
    """Every second patient is ill. Vendor and hospital are drawn without regard to that."""
    if not 2 <= patients <= MOST_PATIENTS:
        raise InputError(f"A phantom cohort has 2 to {MOST_PATIENTS} patients, not {patients}.")
    entries = []
    sites = np.random.default_rng(0).integers(0, (len(VENDORS), HOSPITALS), (patients, 2))
    for number, (maker, hospital) in enumerate(sites):
        ill, vendor, name = number % 2, list(VENDORS)[maker], f"phantom-{number + 1:04d}"
        entries.append(
            Entry(
                f"scans/{name}.nii.gz",
                "covid" if ill else "normal",
                Phantom(number, bool(ill), vendor),
                patient=name,
                vendor=vendor,
                hospital=f"Hospital {hospital + 1}",
            )
        )
    cache = None if cache_dir is None else Path(cache_dir).expanduser()
    return Cohort("phantom", tuple(entries), synthetic=True, cache_dir=cache)


def write_phantom(folder: str | os.PathLike[str], patients: int = PHANTOM_PATIENTS) -> Path:
    """Writes the phantom cohort as NIfTI files, and returns the path of its manifest."""
    root, entries = Path(folder).expanduser(), phantom_cohort(patients).entries
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise InputError(f"{root} is not an empty folder. Name a new one for the phantom.")
    (root / "scans").mkdir(parents=True)
    for entry in entries:
        assert isinstance(entry.source, Phantom)
        scan = entry.source.read()
        nib.save(nib.Nifti1Image(scan.voxels, scan.affine), root / entry.id)
    with open(root / "manifest.csv", "w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(["path", "label", "patient", "vendor", "hospital", "synthetic"])
        writer.writerows([e.id, e.label, e.patient, e.vendor, e.hospital, "yes"] for e in entries)
    return root / "manifest.csv"

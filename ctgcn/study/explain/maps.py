"""Saves a map on a scan's own grid, with a small picture of it for the report."""

from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip
from PIL import Image

from ctgcn.data.cohorts.images import grey
from ctgcn.data.scans.scan import Scan, as_stored
from ctgcn.imaging.resample import resize

PICTURE_SIDE = 256


def _file(workdir: Path, number: int, suffix: str) -> Path:
    (workdir / "saliency").mkdir(exist_ok=True)
    return workdir / "saliency" / f"scan-{number}{suffix}"


def _picture(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    return resize(np.stack([image, heat], -1), (PICTURE_SIDE, PICTURE_SIDE, 2)).transpose(2, 0, 1)


def save_map(
    workdir: Path, number: int, scan: Scan, values: np.ndarray, coronal: bool = False
) -> np.ndarray:
    """Writes `values`, from 0 to 1, as NIfTI. Returns the slice where they are strongest."""
    strength = np.square(values[::4, :, ::4].swapaxes(1, 2) if coronal else values[::4, ::4])
    best = strength.sum((0, 1)).argmax() if strength.any() else strength.shape[2] // 2
    levels = np.rint(np.multiply(values, 255, out=values), out=values).astype(np.uint8)
    image = nib.Nifti1Image(*as_stored(scan, levels))
    image.header.set_slope_inter(1 / 255, 0)
    image.header.set_xyzt_units("mm")
    _file(workdir, number, ".nii.gz").write_bytes(igzip.compress(image.to_bytes(), 1))
    voxels, levels = (a.swapaxes(1, 2) if coronal else a for a in (scan.voxels, levels))
    shown, heat = (a[::-1, ::-1, best].T.astype(np.float32) for a in (voxels, levels))
    low, high = (-1200, 300) if scan.hounsfield else (shown.min(), shown.max())
    return _picture(((shown - low) / max(high - low, 1e-9)).clip(0, 1), heat / 255)


def save_flat_map(workdir: Path, number: int, scan: Scan, values: np.ndarray) -> np.ndarray:
    image = grey(scan)
    heat = np.array(Image.fromarray(values).resize(image.shape[::-1], Image.Resampling.BILINEAR))
    Image.fromarray(np.rint(heat * 255).astype(np.uint8)).save(_file(workdir, number, ".png"))
    return _picture(image, heat)

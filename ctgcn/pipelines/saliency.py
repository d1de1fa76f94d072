"""Where in a scan the image networks look, on the scan's own grid."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np
from isal import igzip
from scipy import ndimage

from ctgcn.data.cases import Cases
from ctgcn.data.entry import Source
from ctgcn.data.scan import Scan, as_stored
from ctgcn.imaging.view import on_scan
from ctgcn.pipelines.model import Model
from ctgcn.reporting import store
from ctgcn.training.cnn import head_size, sensitivity

SMOOTHING_VOXELS = 1.0
PICTURE_SIDE = 256


def save_map(workdir: Path, number: int, scan: Scan, values: np.ndarray) -> np.ndarray:
    """Writes `values`, from 0 to 1, as NIfTI. Returns the slice where they are strongest."""
    levels = np.rint(np.multiply(values, 255, out=values), out=values).astype(np.uint8)
    stored, affine = as_stored(scan, levels)
    image = nib.Nifti1Image(stored, affine)
    image.header.set_slope_inter(1 / 255, 0)
    image.header.set_xyzt_units("mm")
    (workdir / "saliency").mkdir(exist_ok=True)
    (workdir / "saliency" / f"scan-{number}.nii.gz").write_bytes(
        igzip.compress(image.to_bytes(), 1)
    )
    step = -(-max(levels.shape[:2]) // PICTURE_SIDE)
    best = np.square(levels[::4, ::4], dtype=np.float32).sum((0, 1)).argmax()
    grey, heat = (a[::-step, ::-step, best].T.astype(np.float32) for a in (scan.voxels, levels))
    low, high = (-1200, 300) if scan.hounsfield else (grey.min(), grey.max())
    return np.stack([((grey - low) / max(high - low, 1e-9)).clip(0, 1), heat / 255])


def remark(drawn: int, scans: int) -> list[str]:
    more = f" of the first {drawn} scans (--saliency=N draws more)" if drawn < scans else ""
    return [f"saliency/ has the maps{more}, named by the scans' numbers in scans.csv."]


def explain(model: Model, cases: Cases, rows: Sequence[int], workdir: Path) -> list[str]:
    """Each map is the size of the predicted class's gradient, averaged over the ensemble."""
    params, pictures = model.checkpoints("cnn"), {}
    gradient = sensitivity(model.config, params, head_size(params[0]), len(model.classes))
    for row, volume in zip(rows, cases.volumes(rows), strict=True):
        values = ndimage.gaussian_filter(gradient(volume), SMOOTHING_VOXELS)
        scan, number = cast(Source, cases.entries[row].source).read(), cases.table.number[row]
        values = on_scan(values / max(values.max(), 1e-30), scan, model.config.lungs)
        pictures[number] = save_map(workdir, number, scan, values)
    store.write_pictures(workdir, "saliency", pictures)
    return remark(len(rows), len(cases.table))

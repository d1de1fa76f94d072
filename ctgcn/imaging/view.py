"""What a 3D network sees of a scan, and the way back from there to the scan's own grid."""

from collections.abc import Sequence

import numpy as np

from ctgcn.data.scan import Scan
from ctgcn.imaging.lungs import bounding_box, lung_mask
from ctgcn.imaging.resample import from_network_grid, network_input

WATER = 0


def _box(scan: Scan, lungs: str) -> tuple[slice, ...]:
    return bounding_box(lung_mask(scan.voxels, scan.spacing)) if lungs == "crop" else np.s_[:, :, :]


def volume_input(scan: Scan, shape: Sequence[int], lungs: str) -> np.ndarray:
    """Removed lungs are filled with water: left as air, their outline would still show."""
    voxels = scan.voxels[_box(scan, lungs)]
    if lungs == "removed":
        voxels = np.where(lung_mask(voxels, scan.spacing), WATER, voxels)
    return network_input(voxels, scan.affine, scan.hounsfield, shape)


def on_scan(values: np.ndarray, scan: Scan, lungs: str) -> np.ndarray:
    """`values` of the network's voxels, on the scan's grid. What it did not see is zero."""
    box, found = _box(scan, lungs), np.zeros(scan.voxels.shape, np.float32, order="F")
    found[box] = from_network_grid(values, scan.affine, found[box].shape)
    return found

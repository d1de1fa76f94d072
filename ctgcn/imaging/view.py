"""What a 3D network sees of a scan, and the way back from there to the scan's own grid."""

from collections.abc import Sequence

import numpy as np

from ctgcn.data.scans.scan import Scan, ScanError
from ctgcn.imaging.lungs import bounding_box, lung_mask, require_plausible
from ctgcn.imaging.resample import from_network_grid, network_input

WATER = 0


def lungs_of(scan: Scan) -> np.ndarray:
    """The user's own mask if there is one, and else ours."""
    if not scan.hounsfield:
        raise ScanError(
            "the values are not Hounsfield units", "the lungs cannot be found without them"
        )
    if scan.mask is None:
        return lung_mask(scan.voxels, scan.spacing)
    try:
        own = scan.mask()
    except ScanError as error:
        raise ScanError(f"of its lung mask, {error.cause}", error.detail) from error
    mask = own.voxels > 0
    require_plausible(mask, scan.voxels, scan.spacing)
    if not np.allclose(own.affine[:3, :3], scan.affine[:3, :3], atol=0.05 * scan.spacing.min()):
        raise ScanError("the lung mask lies on another grid", "save it with the scan's own header")
    return mask


def _box(scan: Scan, lungs: str) -> tuple[slice, ...]:
    return bounding_box(lungs_of(scan)) if lungs == "crop" else np.s_[:, :, :]


def volume_input(scan: Scan, shape: Sequence[int], lungs: str) -> np.ndarray:
    """Removed lungs are filled with water: left as air, their outline would still show."""
    voxels = scan.voxels[_box(scan, lungs)]
    if lungs == "removed":
        voxels = np.where(lungs_of(scan), WATER, voxels)
    return network_input(voxels, scan.affine, scan.hounsfield, shape)


def on_scan(values: np.ndarray, scan: Scan, lungs: str) -> np.ndarray:
    """`values` of the network's voxels, on the scan's grid. What it did not see is zero."""
    box, found = _box(scan, lungs), np.zeros(scan.voxels.shape, np.float32, order="F")
    found[box] = from_network_grid(values, scan.affine, found[box].shape)
    return found

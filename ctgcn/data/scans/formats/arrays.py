"""NumPy's .npy and .npz files, which say nothing of their axes."""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from ctgcn.data.scans.masks import has_mask_name
from ctgcn.data.scans.scan import LPS_TO_RAS, Scan, ScanError, require_size

SCAN_NAMES = ("image", "img", "volume", "vol", "ct", "scan", "voxels", "data")


def _shape(stream: IO[bytes]) -> tuple[int, ...]:
    header = np.lib.format
    old = header.read_magic(stream) == (1, 0)
    return (header.read_array_header_1_0 if old else header.read_array_header_2_0)(stream)[0]


def _shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """By name, from the headers alone."""
    if path.suffix.lower() == ".npy":
        with open(path, "rb") as stream:
            return {"": _shape(stream)}
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        return {name.removesuffix(".npy"): _shape(archive.open(name)) for name in names}


def _axes(shape: tuple[int, ...]) -> int:
    return sum(size > 1 for size in shape)


def count_axes(path: Path) -> int:
    """Of the array that has the most. Axes of length one do not count."""
    return max(map(_axes, _shapes(path).values()), default=0)


def _choose(shapes: dict[str, tuple[int, ...]]) -> str:
    most = max(map(_axes, shapes.values()), default=0)
    if most not in (2, 3):
        detail = f"it has {most} axes; save each scan as one array of three"
        raise ScanError("the array is not a volume", detail)
    names = [name for name, shape in shapes.items() if _axes(shape) == most and name != "affine"]
    names = [name for name in names if not has_mask_name(name)] or names
    names = [name for name in names if name.casefold() in SCAN_NAMES] or names
    if len(names) != 1:
        detail = f"{', '.join(names)}; name the scan 'image'"
        raise ScanError("the file holds several volumes", detail)
    return names[0]


def _slices_come_first(shape: tuple[int, ...]) -> bool:
    """Slices are mostly square, and else fewer than their rows and columns."""
    first, middle, last = shape
    return first != middle and (middle == last or first < min(middle, last))


def read_array(path: Path) -> Scan:
    """An .npz file may hold an `affine` beside the scan, as nibabel gives it."""
    shapes = _shapes(path)
    name, affine = _choose(shapes), None
    require_size(shapes[name])
    if name:
        with np.load(path) as saved:
            voxels = saved[name].squeeze()
            affine = saved["affine"].astype(float) if shapes.get("affine") == (4, 4) else None
    else:
        voxels = np.load(path).squeeze()
    if voxels.dtype.kind == "b" or voxels.dtype == np.float16:
        voxels = voxels.astype(np.float32)
    if affine is not None:
        return Scan(np.atleast_3d(voxels), affine, format="NumPy")
    if voxels.ndim == 2 or _slices_come_first(voxels.shape):
        voxels, affine = np.atleast_3d(voxels.T), LPS_TO_RAS
        order = "slices from the feet up, rows and columns"
    else:
        affine, order = np.eye(4), "x, y and z in RAS+ order"
    note = f"an array has no spacing or orientation; its axes were taken as {order}"
    return Scan(voxels, affine, notes=(note,), has_spacing=False, format="NumPy")

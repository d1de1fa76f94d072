"""The lungs in a chest CT, found from Hounsfield units.

The search runs on a coarse grid whose axes are (z, y, x), so that its slices are axial.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ctgcn.data.scans.scan import ScanError, sample
from ctgcn.imaging.morphology import close, dilate, erode, fill_slices, pieces, slice_hulls
from ctgcn.imaging.resample import AIR, resize

Spacing = Sequence[float] | np.ndarray

# Hounsfield units. Below AERATED is lung, ground glass included. Below DARK not even part of a
# coarse voxel is an airway's wall. The median of a space is below GAS if it may be a gut or an
# airway, and below EMPTY if it holds no tissue at all.
AERATED, DARK, GAS, EMPHYSEMA, EMPTY = -300, -750, -880, -950, -980
GRID_MM = 2.5
CLOSING_MM = 12
LUNGS_APART_MM = 50
WIDEST_AIRWAY_MM2, SHORTEST_AIRWAY_MM = 1000, 15
SMALLEST_PIECE_ML = 20
LEAST_LITRES, MOST_LITRES = 0.3, 12


def litres(mask: np.ndarray, spacing: Spacing) -> float:
    return float(np.count_nonzero(mask) * np.prod(spacing) / 1e6)


def emphysema_index(voxels: np.ndarray, mask: np.ndarray) -> float:
    """The share of the lung below -950 HU."""
    return float(np.count_nonzero((voxels < EMPHYSEMA) & mask) / np.count_nonzero(mask))


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box that holds the mask. That of an empty mask is empty."""
    flat = np.asarray(mask.any(2))
    used = map(np.flatnonzero, (flat.any(1), flat.any(0), mask.any((0, 1))))
    return tuple(slice(int(at[0]), int(at[-1]) + 1) if at.size else slice(0, 0) for at in used)


def require_plausible(mask: np.ndarray, voxels: np.ndarray, spacing: Spacing) -> None:
    """Refuses a mask that cannot be this scan's lungs."""
    if mask.shape != voxels.shape:
        raise ScanError("the lung mask has another shape", f"{mask.shape}, not {voxels.shape}")
    volume = litres(mask, spacing)
    if volume == 0:
        raise ScanError("the lung mask is empty", "it takes a chest CT in Hounsfield units")
    if not LEAST_LITRES <= volume <= MOST_LITRES:
        detail = f"{volume:.2f} litres; expected {LEAST_LITRES} to {MOST_LITRES}"
        raise ScanError("the lung mask has an implausible volume", detail)
    values = sample(voxels[box := bounding_box(mask)])[sample(mask[box]) != 0]
    # Even a badly consolidated lung is a third aerated, and a bullous one is not all air.
    if not values.size or (values < AERATED).mean() < 1 / 3 or (values < EMPTY).mean() > 0.8:
        detail = f"its median is {np.median(voxels[mask != 0]):.0f} HU"
        raise ScanError("the masked tissue is not like lung", detail)
    # Neighbours in noise differ by twice its variance, and in anatomy by far less than once.
    here, beside = sample(voxels[1:]).astype(np.float32), sample(voxels[:-1])
    if here.size and np.mean((here - beside) ** 2) >= here.var():
        raise ScanError("the masked tissue is not like lung", "the scan shows no anatomy")


def _body_outline(coarse: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The body's convex outline, which also closes a lung that the field of view cuts open."""
    # The opening parts the body from the table's thin shell.
    labels, sizes = pieces(dilate(erode(coarse >= AERATED, 4, grid), 4, grid))
    return slice_hulls((sizes > sizes.max() / 5)[labels])


def _airways(coarse: np.ndarray, inside: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Narrow, walled tubes of gas: the trachea with its bronchi, and some of the gut."""
    dark = inside & (coarse < DARK)
    labels, sizes = pieces(dark, by_slice=True)
    labels, _ = pieces(dark & (sizes * grid[1] * grid[2] < WIDEST_AIRWAY_MM2)[labels])
    found = np.zeros_like(dark)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if (box[0].stop - box[0].start) * grid[0] < SHORTEST_AIRWAY_MM:
            continue
        box = tuple(slice(max(side.start - 2, 0), side.stop + 2) for side in box)
        tube = labels[box] == label
        lined = dilate(tube, 1.5)
        # A lung's apex is narrow too, but it opens into more lung.
        if np.median(coarse[box][tube]) < GAS and dark[box][lined & ~tube].mean() < 0.12:
            found[box] |= lined
    return found


def _aerated_lung(
    coarse: np.ndarray, air: np.ndarray, inside: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """Those pieces of `air` that are neither folds of the body's outline nor gas in the gut."""
    labels, sizes = pieces(air)
    surface = np.bincount(labels[air & ~erode(air)], minlength=len(sizes))
    exposed = np.bincount(labels[air & dilate(~inside)], minlength=len(sizes))
    millilitres = sizes * grid.prod() / 1000
    large = millilitres > 1000 * LEAST_LITRES
    # A fold lies open on one whole side. A lung that the field of view cuts may come near that.
    enclosed = exposed < np.where(large, 0.45, 0.25) * surface
    order = np.argsort(-sizes, kind="stable")
    lung = np.zeros_like(air)
    for label in order[(enclosed & (millilitres >= SMALLEST_PIECE_ML))[order]]:
        piece = labels == label
        core = erode(piece)
        density = np.median(coarse[core if core.any() else piece])
        # A bullous lung can be as dark as the air outside, but the body seals it in.
        if density < EMPTY and not (large[label] and exposed[label] < 0.05 * surface[label]):
            continue
        if lung.any():
            beneath = np.maximum.accumulate(lung[::-1], 0)[::-1][piece].mean() > 0.5
            level = lung.any((1, 2)) @ piece.sum((1, 2)) > sizes[label] / 2
            if not level or (beneath and density < GAS):
                continue
        lung |= piece
    return lung


def _overhang(coarse: np.ndarray, lung: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The lung beyond the body's outline, where a round field of view has cut the wall away."""
    # The opening drops the skin, whose blurred edge has the density of lung.
    beyond = dilate(erode((coarse > EMPTY) & (coarse < AERATED))) & ~inside
    labels, sizes = pieces(beyond)
    return beyond & (np.bincount(labels[dilate(lung)], minlength=len(sizes)) > 0)[labels]


def _sides(lung: np.ndarray, grid: np.ndarray) -> list[np.ndarray]:
    """Each lung on its own, if eroding parts them, so that closing spares the mediastinum."""
    for radius in (0, 3, 6, 9, 12):
        labels, sizes = pieces(erode(lung, radius, grid))
        second, first = np.argsort(np.append(sizes, 0))[-2:]
        if len(sizes) < 3 or sizes[second] < sizes[first] / 8:
            continue
        one, other = labels == first, labels == second
        # Two lobes of one lung lie above or behind each other.
        if abs(one.nonzero()[2].mean() - other.nonzero()[2].mean()) * grid[2] > LUNGS_APART_MM:
            for _ in range(int(2 * radius / grid.min()) + 8):
                one, other = dilate(one) & lung & ~other, dilate(other) & lung & ~one
            return [one, lung & ~one]
    return [lung]


def _refine(voxels: np.ndarray, sure: np.ndarray, rim: np.ndarray) -> np.ndarray:
    """The mask on the scan's grid: all of `sure`, and the aerated voxels of `rim`."""
    limits = np.select([sure, rim], [np.inf, AERATED], -np.inf).astype(np.float32)
    slices = voxels.T
    z, y, x = (
        ((np.arange(size) + 0.5) * cells / size).astype(int)
        for size, cells in zip(slices.shape, limits.shape, strict=True)
    )
    mask = np.empty(slices.shape, bool)
    for index, cell in enumerate(z):
        np.less(slices[index], limits[cell][:, x][y], out=mask[index])
    return mask.T


def lung_mask(voxels: np.ndarray, spacing: Spacing) -> np.ndarray:
    """Both lungs of a RAS+ scan with their vessels and lesions, without the central airways."""
    extent = np.multiply(voxels.shape, spacing)
    shape = np.clip(np.round(extent / GRID_MM), 1, voxels.shape).astype(int)
    coarse, grid = resize(voxels, shape.tolist(), AIR).T.copy(), (extent / shape)[::-1]
    if grid.max() > 10 * CLOSING_MM or grid.min() < GRID_MM / 2:
        raise ScanError("the scan's size is not a chest's", f"{np.round(extent)} mm")

    inside = _body_outline(coarse, grid)
    airways = _airways(coarse, inside, grid)
    air = inside & (coarse < AERATED) & ~airways
    aerated = _aerated_lung(coarse, air, inside, grid)
    overhang = _overhang(coarse, aerated, inside)
    aerated, inside = aerated | overhang, inside | overhang
    lung = np.zeros_like(aerated)
    if aerated.any():
        for side in _sides(aerated, grid):
            box = bounding_box(side)
            lung[box] |= fill_slices(close(side[box], CLOSING_MM, grid))
    rim = dilate(lung) & inside & ~airways & (lung | ~air)
    mask = _refine(voxels, erode(lung) & ~airways, rim)
    require_plausible(mask, voxels, spacing)
    return mask

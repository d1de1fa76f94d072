"""Checks a volume's values against what a chest contains, whatever its format.

In Hounsfield units (HU), a chest has air or lung from -1100 to -400 and soft tissue near 0. It has
little above 850, and only padding far below air. A misread volume has the same parts at other
values, and where they lie names the fault.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctgcn.data.scans.scan import HU, LOWEST_HU, Scan, ScanError, sample, to_ras

AIR_OR_LUNG, SOFT_TISSUE = (-1100, -400), (-200, 200)
# Scanners store HU plus about 1024, and give the way back as the rescale intercept.
STORED_TISSUE = (880, 1200)
BELOW_AIR, ABOVE_BONE = -1300, 4200
# Readers put this where a header declares padding, until the scale of the values is known.
PADDING = -(2**15)


class Checked(NamedTuple):
    voxels: np.ndarray
    hounsfield: bool
    notes: tuple[str, ...] = ()


def _share(values: np.ndarray, low: float, high: float) -> float:
    return np.count_nonzero((values > low) & (values < high)) / max(values.size, 1)


def _corner(voxels: np.ndarray) -> float:
    """The usual value in the slices' corners, which lie outside a scanner's round field."""
    return float(np.quantile(voxels[[0, 0, -1, -1], [0, -1, 0, -1]], 0.5, method="lower"))


def _middle(voxels: np.ndarray) -> np.ndarray:
    """The middle half of each axis, which neither padding nor its blurred rim reaches."""
    return sample(voxels[tuple(slice(n // 4, n - n // 4) for n in voxels.shape)])


def _shifted(voxels: np.ndarray, by: float, where: np.ndarray) -> np.ndarray:
    return np.where(where, voxels.astype(np.float32) + np.float32(by), voxels)


def _has_air(some: np.ndarray) -> bool:
    return _share(some, *AIR_OR_LUNG) > 0.01


def shows_air(pixels: np.ndarray) -> bool:
    """Whether a slice has air or lung within its round field, where there is no padding."""
    rows, columns = (np.linspace(-1, 1, size) ** 2 for size in pixels.shape)
    return _has_air(pixels[rows[:, None] + columns < 0.9])


def _is_stored(voxels: np.ndarray) -> bool:
    """Whether tissue lies near +1024, and the only negative values are padding and its rim."""
    some, middle = sample(voxels), _middle(voxels)
    tissue, rim = _share(some, *STORED_TISSUE), _share(some[some != _corner(voxels)], -990, -80)
    lungless = _share(middle, 700, STORED_TISSUE[1]) > 0.2 and not _has_air(middle)
    return tissue > 0.05 and (tissue > 1.5 * rim or lungless)


def _unwrapped(voxels: np.ndarray, ct: bool) -> np.ndarray | None:
    """The signed values, if negative ones were read as unsigned numbers of 12 to 16 bits."""
    if not 2**11 <= (top := float(voxels.max())) < 2**16:
        return None
    period, some, corner = 2 ** int(top).bit_length(), sample(voxels), _corner(voxels)
    high = some[some >= period / 2]
    # With fewer than 16 bits, a few high values are metal or dense bone.
    if high.min(initial=top) < period - 3100 or (period < 2**16 and high.size < 0.01 * some.size):
        return None
    signed = _shifted(some, -period, some >= period / 2)
    if period > 2**13:
        is_chest = _has_air(signed) or (_is_stored(signed) and high.size > 0.01 * some.size)
    else:
        # This may also be a viewer's window, which has greys in between, and dark corners.
        between = _share(some[some != corner], 1600, period + AIR_OR_LUNG[0])
        wrapped = not _has_air(some) and between < 0.02 and (ct or corner >= period / 2)
        is_chest = wrapped and _has_air(signed) and _share(signed, *SOFT_TISSUE) > 0.01
    return _shifted(voxels, -period, voxels >= period / 2) if is_chest else None


def _has_intercept_twice(some: np.ndarray) -> bool:
    """Whether soft tissue lies where air should, and lung 1024 below its place."""
    tissue = some[(some > -1200) & (some < -800)]
    lung = _share(some, -1980, -1650)
    return (
        lung > max(0.01, 2 * _share(some, -1650, -1320))  # a rim of padding is spread evenly
        and _share(some, *SOFT_TISSUE) < 0.1 * tissue.size / some.size
        and -1130 < np.median(tissue) < -930
    )


def _require_one_intercept(voxels: np.ndarray) -> None:
    """From one slice to the next, the darkest and the brightest parts never both move by 1000."""
    steps = [-(-size // 32) for size in voxels.shape[:2]]
    slices = voxels[:: steps[0], :: steps[1]].reshape(-1, voxels.shape[2]).T.astype(np.float32)
    for index in np.flatnonzero(np.abs(np.diff(slices.mean(1))) > 400):
        pair = slices[index : index + 2]
        inside = pair[:, (pair[0] != pair[1]) | (pair[0] > LOWEST_HU)]
        moves = np.diff(np.quantile(inside, [0.05, 0.95], axis=1))
        # Slices of zeros are what a program added to reach a size.
        if pair.any(1).all() and (np.abs(moves * np.sign(moves[0]) - 1024) < 250).all():
            raise ScanError(
                "the rescale intercept was applied to some slices and not to others",
                f"values jump by about 1000 after slice {index + 1}; export the scan again",
            )


def _require_unwrapped_bone(some: np.ndarray, middle: np.ndarray, corner: float) -> None:
    """Twelve unsigned bits read as signed end at +1023 HU, and put denser bone below -2000."""
    low = middle[middle < -2000]
    if some.max() < 1050 and low.size and corner not in low and PADDING not in low:
        raise ScanError(
            "bone lies far below air, as when unsigned values are read as signed",
            "correct PixelRepresentation, or convert the scan again",
        )


def _is_in_range(middle: np.ndarray, corner: float) -> bool:
    """In a scan of the lungs alone, padding and its blurred rim do reach the middle."""
    lung, rim = _share(middle, *AIR_OR_LUNG), _share(middle, corner + 150, BELOW_AIR)
    masked = corner < BELOW_AIR and corner in middle and lung > rim / 2
    body = middle[middle > BELOW_AIR] if masked else middle[middle != PADDING]
    return not body.size or _share(body, BELOW_AIR, ABOVE_BONE) >= 0.85


def _has_wrong_slope(some: np.ndarray) -> bool:
    """Whether a body in air has soft tissue's narrow peak of values, but far from water."""
    body = some[some > -880]
    if not 0.1 < body.size / some.size < 0.9 or _share(body, *SOFT_TISSUE) >= 0.1:
        return False
    peak = float(np.median(body))
    width = 0.08 * (peak - LOWEST_HU)
    return peak > -600 and _share(body, peak - width, peak + width) > 0.33


def _require_lungs_unclipped(some: np.ndarray, middle: np.ndarray) -> None:
    """Values that were 1024 too low, and then clipped at air, leave tissue just above the floor."""
    floor = max(some.min(), LOWEST_HU)
    rest, edges = some[some > floor], some[[0, -1]]
    if (
        floor < -990
        and np.mean(edges <= floor) > 0.7
        and rest.size > 0.1 * some.size
        and np.median(rest) < -940
        and _share(middle, -900, -700) < 0.15
        and _share(rest, *SOFT_TISSUE) < 0.03
    ):
        raise ScanError(
            "soft tissue lies near -1000 and the lungs were clipped away",
            "the rescale intercept was applied twice; convert the scan again from its source",
        )


def check_values(voxels: np.ndarray, ct: bool = False, intercept: float = 0) -> Checked:
    """Says whether the values are HU, mends what is certain, and makes the padding of HU air.

    Args:
        voxels: with the slices along the last axis. They may be changed in place.
        ct: whether a header says that this is CT.
        intercept: the rescale intercept that was applied. A negative one in CT promises HU.

    Raises:
        ScanError: if the values are CT's, but wrong in a way that cannot be undone.
    """
    notes: tuple[str, ...] = ()
    promised = ct and intercept < 0
    if (signed := _unwrapped(voxels, ct)) is not None:
        voxels = signed
        notes += ("negative values had been stored as unsigned numbers, and were restored",)
    some, corner = sample(voxels), _corner(voxels)
    if corner > 1000 and _has_air(some) and np.mean(some == corner) > 0.02:
        voxels = _padding_to_air(voxels, corner)
        notes += (f"the value {corner:g} fills the corners, and was taken for padding",)
    if _share(sample(voxels), -2100, AIR_OR_LUNG[1]):
        _require_one_intercept(voxels)
    if _has_intercept_twice(sample(voxels)):
        if not -1100 < intercept < -900:
            raise ScanError(
                "soft tissue lies near -1000, as when the rescale intercept is applied twice",
                "add the intercept back, or convert the scan again",
            )
        voxels = _shifted(voxels, -intercept, voxels != PADDING)
        notes += ("the values already included the rescale intercept, so it was not applied",)

    some, corner, middle = sample(voxels), _corner(voxels), _middle(voxels)
    if _is_stored(voxels) or not (promised or _has_air(some)):
        if ct:
            notes += ("the header says CT, but the values are not Hounsfield units",)
        return Checked(without_padding(voxels), False, notes)
    if not _is_in_range(middle, corner) or (promised and _has_wrong_slope(some)):
        if not promised:
            return Checked(without_padding(voxels), False, notes)
        raise ScanError(
            "the header promises Hounsfield units, but the body's values do not fit them",
            "check RescaleSlope, RescaleIntercept and PixelRepresentation",
        )
    _require_unwrapped_bone(some, middle, corner)
    _require_lungs_unclipped(some, middle)
    if voxels.min() < LOWEST_HU:
        voxels = np.maximum(voxels, LOWEST_HU, out=voxels if voxels.flags.writeable else None)
    return Checked(voxels, True, notes)


def _padding_to_air(voxels: np.ndarray, value: float) -> np.ndarray:
    """Only where most slices have the value: elsewhere it is bone that happens to equal it."""
    found = voxels == value
    return np.where(found & (found.mean(2, keepdims=True) > 0.5), np.float32(PADDING), voxels)


def without_padding(voxels: np.ndarray) -> np.ndarray:
    """Declared padding becomes the lowest of the other values."""
    if voxels.min() != PADDING or voxels.max() == PADDING:
        return voxels
    return np.maximum(voxels, voxels[voxels != PADDING].min())


def value_scale(values: np.ndarray, hounsfield: bool) -> str:
    """The kind of values, by their range: a network can tell these kinds apart."""
    if hounsfield:
        return HU
    some = sample(values)
    if some.dtype.kind == "f" and np.abs(some).max() < 20:
        return "normalised"
    return "8 bit" if np.ptp(some.astype(np.float32)) < 256 else "16 bit"


def require_numbers(voxels: np.ndarray) -> None:
    if voxels.dtype.kind not in "iuf":
        raise ScanError("the voxels are not plain numbers", f"their type is {voxels.dtype}")
    if voxels.dtype.kind == "f" and not np.isfinite([voxels.min(), voxels.max()]).all():
        raise ScanError("some voxels are NaN or infinite", "set them to air, -1000")


def standardise(scan: Scan) -> Scan:
    """Turns the axes to RAS+, and checks the values unless the reader has named their scale."""
    require_numbers(scan.voxels)
    scan = to_ras(scan)
    if scan.value_scale:
        return scan
    voxels, hounsfield, notes = check_values(scan.voxels)
    return replace(
        scan,
        voxels=voxels,
        hounsfield=hounsfield,
        value_scale=value_scale(voxels, hounsfield),
        notes=scan.notes + notes,
    )

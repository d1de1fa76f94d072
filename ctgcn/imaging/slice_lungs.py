"""The lungs in one CT slice, by fuzzy c-means on its greys."""

import cv2
import numpy as np
from scipy import ndimage

LEVELS = 256
FUZZINESS = 2.0
SOLID = 0.9  # the membership of the bright cluster below which a pixel may be ground glass
THIN = 0.008  # half the thickness of what is not body, as a share of the longer side
FRAME = 0.02  # the margin where a figure's white frame may lie, likewise
LESION = 0.2  # the radius of the bays that are filled, as a share of the body's width
LEAST_AIR = 0.002  # in a piece of lung, as a share of the body


def _memberships(greys: np.ndarray, centres: np.ndarray) -> np.ndarray:
    distances = np.maximum(np.abs(np.subtract.outer(centres, greys)), 1e-9)
    nearness = distances ** (-2 / (FUZZINESS - 1))
    return nearness / nearness.sum(0)


def fuzzy_centres(image: np.ndarray) -> np.ndarray:
    """The dark and the bright cluster's grey. Equal pixels share one term, by the histogram."""
    counts = np.bincount(np.rint(image * (LEVELS - 1)).astype(np.intp).ravel(), minlength=LEVELS)
    greys = np.linspace(0, 1, LEVELS)
    centres = greys[counts > 0][[0, -1]]
    for _ in range(100):
        weights = counts * _memberships(greys, centres) ** FUZZINESS
        before, centres = centres, weights @ greys / weights.sum(1)
        if np.abs(centres - before).max() < 1e-5:
            break
    return centres


def _shrink(mask: np.ndarray, radius: float) -> np.ndarray:
    """Erosion by a disc, in a time that does not grow with it."""
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) > radius


def _grow(mask: np.ndarray, radius: float) -> np.ndarray:
    return ~_shrink(~mask, radius)


def _inside(mask: np.ndarray, radius: float) -> np.ndarray:
    """`_shrink`, from the image's edge as well."""
    return _shrink(np.pad(mask, 1), radius)[1:-1, 1:-1]


def _body(tissue: np.ndarray) -> np.ndarray:
    """The convex hull of thick tissue: it leaves out the table, and closes a cropped chest."""
    side = max(tissue.shape)
    framed = _inside(np.ones_like(tissue), FRAME * side)
    labels, count = ndimage.label(_shrink(tissue & framed, THIN * side))
    body = np.zeros(tissue.shape, np.uint8)
    if count:
        areas = np.bincount(labels.ravel())[1:]
        # A crop to the lungs leaves only the corners of the chest wall.
        rows, columns = ([n // 20, n - 1 - n // 20] for n in tissue.shape)
        chosen = [
            *np.flatnonzero(areas >= areas.max() / 3) + 1,
            *labels[np.ix_(rows, columns)].flat,
        ]
        points = np.argwhere(np.isin(labels, chosen) & (labels > 0))[:, ::-1]
        cv2.fillConvexPoly(body, cv2.convexHull(points.astype(np.int32)), 1)
    return body > 0


def lung_mask(image: np.ndarray) -> np.ndarray:
    """Air inside the body, with the vessels and lesions in it. Empty where there is none."""
    side = max(image.shape)
    image = cv2.medianBlur(image, 3)
    # With two clusters, the larger membership is that of the nearer centre.
    body = _body(image > fuzzy_centres(image).mean())
    lungs = np.zeros(image.shape, bool)
    if not body.any():
        return lungs
    # Clustered again, since a black surround draws the dark centre away from the lungs' grey.
    dark, bright = fuzzy_centres(image[body])
    air = image < (dark + bright) / 2
    hazy = (image < bright) & (_memberships(image, np.array([dark, bright]))[1] < SOLID)
    labels, _ = ndimage.label(_grow(_shrink(hazy & body, THIN * side / 2), THIN * side / 2))
    rim = body & ~_inside(body, THIN * side)
    areas, aired, outer = (np.bincount(labels.ravel(), m.ravel()) for m in (body, air, rim))
    # Air in a hollow of the body's outline lies mostly along the hull.
    kept = (aired >= LEAST_AIR * body.sum()) & (outer < areas / 10)
    kept[0] = False
    # Each side is closed alone, so that lesions at its wall come in and the heart does not.
    left = np.arange(image.shape[1]) < np.nonzero(body)[1].mean()
    radius = LESION * np.sqrt(body.sum())
    border = int(radius) + 2
    for half in (kept[labels] & left, kept[labels] & ~left):
        if half.any():
            closed = _shrink(_grow(np.pad(half, border), radius), radius)
            lungs |= ndimage.binary_fill_holes(half | closed[border:-border, border:-border])
    return lungs

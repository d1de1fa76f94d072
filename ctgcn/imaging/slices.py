"""Preparation of 2D images. Each is grey, float32, in 0..1 and shaped (height, width)."""

from collections.abc import Collection

import cv2
import numpy as np
from PIL import Image

from ctgcn.errors import InputError
from ctgcn.imaging.slice_lungs import lung_mask

STEPS = ("lungs", "ellipse", "gamma", "clahe", "scales")
GAMMA = 0.7
SIGMAS = (2 / 512, 8 / 512)  # as shares of the width


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Bilinear, to (height, width). Pillow widens the filter along each axis that shrinks."""
    resized = Image.fromarray(image).resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return np.array(resized)


def ellipse(shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie in the inscribed ellipse."""
    rows, columns = ((2 * np.arange(n) + 1) / n - 1 for n in shape)
    return rows[:, None] ** 2 + columns**2 <= 1


def gamma(image: np.ndarray) -> np.ndarray:
    """Spreads the dark greys, where the lungs are."""
    return image**GAMMA


def clahe(image: np.ndarray) -> np.ndarray:
    """On 256 levels: with more, OpenCV's clip limit rounds to one pixel a bin."""
    levels = np.rint(image * 255).astype(np.uint8)
    return cv2.createCLAHE(2.0, (8, 8)).apply(levels).astype(np.float32) / 255


def scales(image: np.ndarray) -> list[np.ndarray]:
    """Red, green and blue: the image and its two Gaussian blurs."""
    return [image, *(cv2.GaussianBlur(image, (0, 0), s * image.shape[1]) for s in SIGMAS)]


def prepare(image: np.ndarray, steps: Collection[str], size: tuple[int, int]) -> np.ndarray:
    """The network's input: (height, width, 3) with "scales", else (height, width, 1).

    However `steps` is ordered, they run as gamma, CLAHE, masks, scales and then the resize, so
    that no enhancement moves the lungs' outline or lifts what is masked above zero.
    """
    if unknown := sorted(set(steps) - set(STEPS)):
        raise InputError(f"There is no step {unknown[0]!r}. Choose from {', '.join(STEPS)}.")
    original = image = np.clip(image, 0, 1).astype(np.float32)
    if "gamma" in steps:
        image = gamma(image)
    if "clahe" in steps:
        image = clahe(image)
    # Where no lung is found the image stays whole: a black one would tell the network nothing.
    if "lungs" in steps and (lungs := lung_mask(original)).any():
        image = image * lungs
    if "ellipse" in steps:
        image = image * ellipse(image.shape)
    channels = scales(image) if "scales" in steps else [image]
    return np.stack([resize(channel, size) for channel in channels], -1).clip(0, 1)


def blurred(image: np.ndarray) -> list[np.ndarray]:
    """Gaussian 3, bilateral 15, mean 5 and median 5. The image may have 1 or 3 channels."""
    image = np.ascontiguousarray(image, np.float32)
    copies = [
        cv2.GaussianBlur(image, (3, 3), 0),
        cv2.bilateralFilter(image, 15, 75 / 255, 75),
        cv2.blur(image, (5, 5)),
        cv2.medianBlur(image, 5),
    ]
    return [copy.reshape(image.shape).clip(0, 1) for copy in copies]

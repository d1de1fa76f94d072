"""A synthetic chest, with or without emphysema."""

import numpy as np
from scipy import ndimage

from ctgcn.data.scans.scan import Scan
from ctgcn.data.synthetic.anatomy import Chest, Synthetic, scanned

SHAPE, SPACING = (96, 96, 64), (3.5, 3.5, 4.5)
# Keeps a patient from having the build of the ground-glass phantom with the same number.
STREAM = 1


def _field(rng: np.random.Generator, sigma: float) -> np.ndarray:
    """Smooth noise of deviation 1, with blobs of about `sigma` voxels."""
    field = ndimage.gaussian_filter(rng.standard_normal(SHAPE, np.float32), sigma, truncate=3)
    return field / field.std()


def _chest(rng: np.random.Generator, ill: bool) -> np.ndarray:
    chest = Chest(rng, SHAPE)
    # A deep breath darkens a healthy lung, which is what misleads a threshold.
    lung = rng.normal(-840, 18) - 25 * chest.y
    # Disease is anything from barely there to widespread, and some healthy lungs have a few holes.
    severity = rng.beta(1.6, 1.3) if ill else 0.2 * rng.random()
    proneness = 0.5 * _field(rng, 5) + 0.7 * chest.z  # in patches, mostly in the upper lobes
    holes = _field(rng, rng.uniform(0.8, 1.2)) + proneness - (2.6 - 3 * severity)
    lung = lung + np.clip(4 * holes, 0, 1) * (-995 - lung)
    return chest.around(np.minimum(lung + 1100 * chest.vessels(rng), 40))


class Emphysema(Synthetic):
    shape = SHAPE

    def read(self) -> Scan:
        rng = np.random.default_rng([self.number, STREAM])
        return scanned(rng, _chest(rng, self.ill), self.vendor, SPACING)

from itertools import combinations

import numpy as np
import pytest

from ctgcn.errors import InputError
from ctgcn.imaging import slices
from ctgcn.imaging.slice_lungs import fuzzy_centres, lung_mask


def oval(row, column, tall, wide):
    rows, columns = np.ogrid[:200, :200]
    return ((rows - row) / tall) ** 2 + ((columns - column) / wide) ** 2 <= 1


LUNGS = oval(95, 60, 45, 25) | oval(95, 140, 45, 25)
LESIONS = oval(90, 60, 8, 8) | oval(95, 160, 8, 8) & LUNGS


def chest():
    """A body on a table, with a nodule in one lung and a lesion at the wall of the other."""
    image = np.where(oval(95, 100, 70, 90), 0.85, 0.05)
    image[LUNGS], image[LESIONS], image[180:183] = 0.2, 0.85, 0.9
    return (image + np.random.default_rng(0).normal(0, 0.01, image.shape)).clip(0, 1).astype("f")


@pytest.mark.parametrize("crop", [np.s_[:, :], np.s_[48:142, 36:164]], ids=["whole", "cropped"])
def test_the_lung_mask_keeps_lesions_and_drops_the_air_outside(crop):
    mask, lungs = lung_mask(chest()[crop]), LUNGS[crop]
    assert (mask & lungs).sum() / (mask | lungs).sum() > 0.9
    assert mask[LESIONS[crop]].mean() > 0.6


def test_the_histogram_gives_the_fixed_point_of_fuzzy_c_means_on_pixels():
    pixels = np.rint(chest() * 255).ravel() / 255
    centres = fuzzy_centres(pixels)
    distances = np.abs(pixels - centres[:, None])
    weights = (1 / ((distances[:, None] / distances) ** 2).sum(1)) ** 2
    np.testing.assert_allclose(weights @ pixels / weights.sum(1), centres, atol=1e-4)


def test_shrinking_does_not_alias():
    stripes = np.tile(np.float32([0, 1]), (10, 50))
    np.testing.assert_allclose(slices.resize(stripes, (30, 9)), np.full((30, 9), 0.5), atol=0.03)


def test_the_scales_are_sigma_2_and_8_of_512_pixels():
    image = np.zeros((256, 256), np.float32)
    image[:, 128] = 1
    profiles = slices.prepare(image, ["scales"], (256, 256))[128].T
    spread = np.sqrt(profiles @ (np.arange(256) - 128) ** 2)
    np.testing.assert_allclose(spread, [0, 1, 4], atol=0.02)


def test_enhancements_do_their_job_and_leave_masks_black():
    dull = 0.4 + 0.1 * chest()
    np.testing.assert_allclose(slices.prepare(dull, ["gamma"], (200, 200))[..., 0], dull**0.7)
    assert np.ptp(slices.prepare(dull, ["clahe"], (200, 200))) > 1.2 * np.ptp(dull)
    masked = slices.prepare(dull, ["ellipse", "clahe"], (200, 200))
    assert (masked > 0).mean() == pytest.approx(np.pi / 4, abs=0.005)


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (64, 50)])
@pytest.mark.parametrize("grey", [0, 0.5, 1])
def test_blank_images_pass_every_step(shape, grey):
    image = np.full(shape, grey, np.float32)
    out = slices.prepare(image, slices.STEPS, (12, 20))
    assert (out.shape, out.dtype) == ((12, 20, 3), np.float32)
    assert 0 <= out.min() <= out.max() <= 1
    np.testing.assert_allclose(slices.prepare(image, ["lungs"], (4, 4)), grey, atol=1e-6)


def test_an_unknown_step_is_refused():
    with pytest.raises(InputError, match="no step 'lung'"):
        slices.prepare(chest(), ["lung"], (8, 8))


@pytest.mark.parametrize("shape", [(30, 40), (30, 40, 1), (30, 40, 3)])
def test_the_four_blurs_differ_and_keep_the_shape(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    copies = slices.blurred(image)
    assert [(copy.shape, copy.dtype) for copy in copies] == [(shape, np.float32)] * 4
    assert all(copy.std() < image.std() for copy in copies)
    assert all(np.abs(a - b).mean() > 0.01 for a, b in combinations(copies, 2))

from itertools import combinations

import numpy as np
import pytest
from sklearn.svm import SVC

from ctgcn.errors import InputError
from ctgcn.imaging import slices
from ctgcn.imaging.slice_lungs import fuzzy_centres, lung_mask
from ctgcn.training import swarm
from ctgcn.training.swarm import Svm, fit_svm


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


def cohort(classes, patients, each=2):
    """Classes as rings, which no line separates. The last feature is constant."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(classes * patients), each)
    label, angle = group % classes, rng.uniform(0, 2 * np.pi, len(group))
    radius = 1 + 2 * label + rng.normal(0, 0.3, len(group))
    return np.c_[radius * np.cos(angle), 50 * radius * np.sin(angle), 0 * angle + 3], label, group


@pytest.mark.parametrize("classes", [2, 3, 4])
def test_the_svm_learns_and_decides_as_scikit_learn_does(classes, tmp_path):
    x, label, group = cohort(classes, 40)
    held = group >= 30 * classes
    svm = fit_svm(np.where(held[:, None], np.nan, x), np.where(held, -1, label), group, 0)
    np.savez(tmp_path / "svm.npz", **svm._asdict())
    svm = Svm(**np.load(tmp_path / "svm.npz", allow_pickle=False))

    z = (x - x[~held].mean(0)) / np.maximum(x[~held].std(0), 1e-9)
    peer = SVC(C=float(svm.cost), gamma=float(svm.gamma), decision_function_shape="ovo")
    expected = peer.fit(z[~held], label[~held]).decision_function(z[held])
    expected = -expected[:, None] if classes == 2 else expected
    np.testing.assert_allclose(svm.decisions(x[held]), expected, atol=1e-2)
    chances = svm.probabilities(x[held])
    np.testing.assert_allclose(chances.sum(1), 1)
    assert (chances.argmax(1) == label[held]).mean() > 0.9
    assert chances[np.arange(held.sum()), label[held]].mean() > 0.75


def test_features_that_only_name_the_patient_give_no_confidence():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(80), 3)
    x = rng.standard_normal((80, 30))[group] + rng.normal(0, 0.01, (240, 30))
    svm = fit_svm(x, np.where(group < 60, group % 2, -1), group, 0)
    assert np.abs(svm.probabilities(x[group >= 60]) - 0.5).mean() < 0.2


@pytest.mark.parametrize(("classes", "patients"), [(2, 1), (2, 2), (3, 3)])
def test_the_svm_survives_tiny_cohorts(classes, patients):
    _, label, group = cohort(classes, patients, each=1)
    x = np.eye(classes)[label]
    chances = fit_svm(x, label, group.astype(str), 0).probabilities(x)
    np.testing.assert_array_equal(chances.argmax(1), label)


def test_a_class_without_training_rows_has_no_chance_and_one_class_is_refused():
    x, label, group = cohort(3, 4)
    chances = fit_svm(x, np.where(label == 1, -1, label), group, 0, classes=4).probabilities(x)
    np.testing.assert_array_equal(chances.any(0), [True, False, True, False])
    with pytest.raises(InputError, match="two classes"):
        fit_svm(x, np.where(label == 1, 1, -1), group, 0)


def test_validation_takes_a_fifth_of_each_class_and_whole_patients():
    _, label, group = cohort(3, 10)
    parts = swarm.validation_parts(label, group, np.random.default_rng(0))
    np.testing.assert_array_equal(np.sum(parts, 0), 1)
    for held in parts:
        assert np.bincount(label[held]).tolist() == [4, 4, 4]
        assert not set(group[held]) & set(group[~held])


def test_the_swarm_closes_in_on_a_minimum():
    best = swarm.search(lambda point: np.hypot(*(point - [2, -1])), np.random.default_rng(0))
    np.testing.assert_allclose(best, [2, -1], atol=0.3)

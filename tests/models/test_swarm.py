import numpy as np
import pytest
from sklearn.svm import SVC

from ctgcn.errors import InputError
from ctgcn.models.classical import swarm
from ctgcn.models.classical.swarm import Svm, fit_svm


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

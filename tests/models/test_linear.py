import numpy as np
import pytest
from sklearn.feature_selection import RFE
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from ctgcn.models.classical.linear import left_out
from ctgcn.models.classical.selection import ridge_rfe, select
from tests.graphs.nodes import cohort


@pytest.mark.parametrize("classes", [2, 4])
def test_elimination_equals_scikit_learns(classes):
    rng = np.random.default_rng(0)
    label = rng.integers(0, classes, 120)
    x = (rng.normal(size=(120, 8)) + label[:, None]) @ rng.normal(size=(8, 150))
    x += rng.normal(size=x.shape)
    expected = RFE(RidgeClassifier(), n_features_to_select=20).fit(x, label).get_support(True)
    np.testing.assert_array_equal(ridge_rfe(x, label, 20), expected)


def test_selection_ignores_held_out_rows_and_survives_constant_features():
    nodes, _ = cohort()
    features = np.hstack([nodes.features, np.zeros((40, 1)), np.full((40, 1), 0.1)])
    changed = np.where(nodes.labels[:, None] < 0, 99, features)
    assert np.isfinite(select(features, nodes.labels, 20).apply(changed)).all()
    np.testing.assert_equal(select(changed, nodes.labels, 4), select(features, nodes.labels, 4))


@pytest.mark.parametrize("rows", [80, 900])
def test_coarse_elimination_equals_scikit_learns_with_a_step(rows):
    rng = np.random.default_rng(0)
    x, label = rng.normal(size=(rows, 850)), rng.integers(0, 2, rows)
    expected = RFE(RidgeClassifier(), n_features_to_select=600, step=100).fit(x, label)
    np.testing.assert_array_equal(ridge_rfe(x, label, 600), expected.get_support(True))


def test_leaving_patients_out_equals_refitting_without_them():
    rng = np.random.default_rng(0)
    x, y, patient = rng.normal(size=(40, 60)), rng.normal(size=(40, 2)), rng.integers(0, 20, 40)
    u, values, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
    expected = cross_val_predict(Ridge(30), x, y, groups=patient, cv=LeaveOneGroupOut())
    np.testing.assert_allclose(left_out(u, values**2 / (values**2 + 30), y, patient), expected)

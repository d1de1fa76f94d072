import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from ctgcn.graphs.levelling import class_mix, level


def cohort(offsets, shares, labelled=0.1, seed=0, count=3000):
    """Scores of a model that each cluster's scanner pushes by its offset."""
    rng = np.random.default_rng(seed)
    cluster = rng.integers(len(offsets), size=count)
    label = (rng.random(count) < np.take(shares, cluster)).astype(int)
    clean = 2 * label - 1 + rng.normal(size=count)
    scores = softmax(np.stack([0 * clean, clean + np.take(offsets, cluster)], 1), 1)
    return scores, np.where(rng.random(count) < labelled, label, -1), cluster, label, clean


def everyone(scores, target, cluster):
    return level(scores, target, np.ones(len(target), bool), cluster)


def test_a_scanners_offset_is_taken_out():
    scores, target, cluster, label, clean = cohort([-2, 0, 2, 1], [0.5] * 4)
    found = roc_auc_score(label, everyone(scores, target, cluster)[:, 1])
    assert roc_auc_score(label, scores[:, 1]) < 0.82
    assert found > roc_auc_score(label, clean) - 0.005


def test_a_scanner_that_sees_more_disease_keeps_its_higher_scores():
    scores, target, cluster, *_ = cohort([0, 0, 0], [0.05, 0.5, 0.95])
    assert np.abs(everyone(scores, target, cluster) - scores).max() < 0.05


@given(st.integers(0, 1000), st.sampled_from([0.1, 0.8]))
def test_one_cluster_is_left_as_it_is(seed, labelled):
    scores, target, cluster, *_ = cohort([1], [0.3], labelled, seed, 200)
    np.testing.assert_allclose(everyone(scores, target, cluster), scores, atol=1e-9)


def test_a_scan_that_does_not_send_moves_no_other():
    scores, target, cluster, *_ = cohort([-1, 1], [0.5, 0.5])
    other = np.where(target[:, None] < 0, scores[:, ::-1], scores)
    first = np.flatnonzero(target < 0)[0]
    other[first] = scores[first]
    found, again = (level(s, target, target >= 0, cluster)[first] for s in (scores, other))
    assert list(found) == list(again) != list(scores[first])


def test_class_shares_differ_only_beyond_chance():
    np.testing.assert_allclose(class_mix(np.array([[6, 4], [4, 6], [5, 5], [0, 0]])), 0.5)
    found = class_mix(np.array([[200, 0, 0], [0, 100, 100], [0, 0, 0]]))
    np.testing.assert_allclose(found, [[1, 0, 0], [0, 0.5, 0.5], [0.5, 0.25, 0.25]], atol=0.01)

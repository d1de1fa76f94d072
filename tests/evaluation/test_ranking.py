import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from ctgcn.evaluation import ranking


def cohort(seed, groups, levels=5, count=60):
    """Each group has its own prevalence and offset. Few `levels` give many ties."""
    rng = np.random.default_rng(seed)
    group = rng.integers(0, groups, count)
    truth = rng.random(count) < rng.uniform(0.1, 0.9, groups)[group]
    score = (
        np.round((truth + rng.normal(size=count)) * levels / 4) + rng.integers(0, 9, groups)[group]
    )
    return truth, score, 7 * group


def in_each_group(f, truth, score, group):
    """The mean of `f` with Mantel-Haenszel weights, over the groups that have both classes."""
    parts = [rows for name in set(group) if len(set(truth[(rows := group == name)])) == 2]
    weights = [truth[rows].sum() * (~truth[rows]).sum() / rows.sum() for rows in parts]
    values = [f(truth[rows], score[rows]) for rows in parts]
    return np.average(values, 0, weights) if parts else np.nan


def sensitivity(truth, score):
    false, true, _ = sk.roc_curve(truth, score, drop_intermediate=False)
    return true[false <= 0.25].max()


REFERENCES = {
    "auc": sk.roc_auc_score,
    "pr_auc": sk.average_precision_score,
    "sensitivity_at_specificity": sensitivity,
}


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from([1, 3, 12]))
def test_each_resample_equals_scikit_learn_on_the_drawn_scans(seed, groups):
    given = cohort(seed, groups)
    drawn = np.random.default_rng(seed).multinomial(60, np.full(60, 1 / 60), 2).T
    times = np.c_[np.ones(60, int), drawn]
    found = ranking.Ranking(*given).metrics(times.astype(np.float32), 0.75)
    for name, f in REFERENCES.items():
        expected = [in_each_group(f, *(a.repeat(n) for a in given)) for n in times.T]
        np.testing.assert_allclose(found[name], expected, atol=1e-5, err_msg=name)
    assert ranking.auc(*given) == pytest.approx(found["auc"][0], abs=1e-5)


def test_models_that_are_right_in_every_fold_are_not_ranked_against_each_other():
    truth, fold = np.array([0, 1, 1, 1, 0, 0, 0, 1], bool), np.arange(8) // 4
    assert sk.roc_auc_score(truth, np.arange(8)) < 0.5
    assert ranking.auc(truth, np.arange(8.0), fold) == 1


def test_no_pair_gives_no_figure_and_no_curve():
    truth, score, _ = cohort(0, 1)
    for group in (np.arange(60), truth.astype(int)):
        found = ranking.Ranking(truth, score, group).metrics(np.ones((60, 2)), 0.9)
        assert np.isnan([found[name] for name in REFERENCES]).all()
        for curve in (ranking.roc, ranking.precision_recall):
            assert curve(truth, score, group).shape == (2, 0)
    only_positives = ranking.Ranking(truth, score, np.zeros(60)).metrics(truth[:, None] * 1.0, 0.9)
    assert np.isnan([only_positives[name] for name in REFERENCES]).all()


@pytest.mark.parametrize(("groups", "levels"), [(1, 5), (4, 5), (4, 10**6)])
def test_the_curves_are_the_mean_of_scikit_learns_and_their_areas_the_metrics(groups, levels):
    given = cohort(1, groups, levels, 200)
    (false, true), (recall, precision) = ranking.roc(*given), ranking.precision_recall(*given)

    def roc_at(truth, score):
        return np.interp(false[1:], *sk.roc_curve(truth, score)[:2])

    def precision_at(truth, score):
        precisions, recalls, _ = sk.precision_recall_curve(truth, score)
        return [precisions[recalls >= least][-1] for least in recall]

    assert (false[0], true[0], false[-1], true[-1]) == pytest.approx((0, 0, 1, 1))
    np.testing.assert_allclose(true[1:], in_each_group(roc_at, *given), atol=1e-6)
    np.testing.assert_allclose(precision, in_each_group(precision_at, *given), atol=1e-6)
    for name, area in {"auc": sk.auc(false, true), "pr_auc": sk.auc(recall, precision)}.items():
        assert area == pytest.approx(in_each_group(REFERENCES[name], *given), abs=0.003)

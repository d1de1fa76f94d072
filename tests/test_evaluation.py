from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from ctgcn import Config, InputError
from ctgcn.evaluation import metrics
from ctgcn.evaluation.baseline import interpret, screen
from ctgcn.evaluation.decision import decide, prior
from ctgcn.evaluation.metrics import Calls, Goal
from ctgcn.evaluation.shortcuts import source_warnings
from ctgcn.evaluation.splits import make_replicas, shuffled


def table(label, group, **columns):
    names = [f"p{g}" for g in group]
    return pd.DataFrame({"id": names, "patient": names, "label": label, "group": group, **columns})


def sklearn_metrics(truth, called, score, weights):
    how = {"sample_weight": weights}
    false, true, _ = sk.roc_curve(truth, score, drop_intermediate=False, **how)
    return {
        "auc": sk.roc_auc_score(truth, score, **how),
        "sensitivity": sk.recall_score(truth, called, **how),
        "specificity": sk.recall_score(~truth, ~called, **how),
        "precision": sk.precision_score(truth, called, zero_division=0, **how),
        "f1": sk.f1_score(truth, called, **how),
        "ppv": sk.precision_score(truth, called, zero_division=np.nan, **how),
        "npv": sk.precision_score(~truth, ~called, zero_division=np.nan, **how),
        "pr_auc": sk.average_precision_score(truth, score, **how),
        "sensitivity_at_specificity": true[false <= 0.25].max(),
    }


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(2, 4), st.integers(0, 1))
def test_metrics_equal_scikit_learns(seed, classes, positive):
    rng = np.random.default_rng(seed)
    label = np.append(np.arange(classes), rng.integers(0, classes, 30))
    scores = rng.integers(1, 4, (len(label), classes)).astype(float)  # full of ties
    scores /= scores.sum(1, keepdims=True)
    weights, predicted = rng.integers(1, 4, len(label)), scores.argmax(1)
    each = [
        sklearn_metrics(label == c, predicted == c, scores[:, c], weights)
        for c in ([positive] if classes == 2 else range(classes))
    ]
    expected = pd.DataFrame(each).mean(skipna=False).to_dict() | {
        "accuracy": sk.accuracy_score(label, predicted, sample_weight=weights),
        "balanced_accuracy": sk.balanced_accuracy_score(label, predicted, sample_weight=weights),
        "brier": sk.brier_score_loss(label, scores, sample_weight=weights, scale_by_half=True),
    }
    calls, goal = Calls(label, scores, predicted), Goal(positive, 0.75)
    found = metrics.weighted_metrics(calls, goal, weights[None].astype(float))
    np.testing.assert_allclose(found[:, 0], [expected[name] for name in metrics.METRICS])


def test_the_calibration_curve_equals_scikit_learns():
    label, scores, *_ = binormal(np.random.default_rng(0))
    seen, said = calibration_curve(label, scores[:, 1], n_bins=7, strategy="quantile")
    np.testing.assert_allclose(metrics.calibration(label == 1, scores[:, 1], 7), [said, seen])


def binormal(rng, count=120, gap=1.0, shared=0.0, label=None):
    """With `shared`, two scans in a row are one patient's, and have that share of their noise."""
    label = np.asarray(label if label is not None else np.arange(count) // 2 % 2)
    noise = shared**0.5 * rng.normal(size=count // 2).repeat(2) + (1 - shared) ** 0.5 * rng.normal(
        size=count
    )
    p = norm.cdf(gap * (label - 0.5) + noise)
    return Calls(label, np.stack([1 - p, p], 1), (p > 0.5).astype(int))


def resampled(calls, group):
    return metrics.bootstrap([calls], group, Goal(1, 0.9))


@pytest.mark.parametrize(("gap", "most"), [(1, 0.985), (4, 1)])
def test_intervals_have_their_coverage(gap, most, monkeypatch):
    """At the wide gap, many cohorts have no error at all."""
    monkeypatch.setattr(metrics, "RESAMPLES", 400)
    rng, group, covered = np.random.default_rng(0), np.arange(160) // 2, []
    names = ("accuracy", "sensitivity", "specificity", "ppv", "npv")
    true = dict.fromkeys(names, norm.cdf(gap / 2)) | {"auc": norm.cdf(gap / 2**0.5)}
    for _ in range(250):
        label = rng.integers(0, 2, 80).repeat(2)
        first, second = (resampled(binormal(rng, 160, g, 0.7, label), group) for g in (gap, 0.5))
        found, paired = metrics.intervals(first), metrics.difference(first, second)["auc"]
        covered.append([found[k]["low"] <= v <= found[k]["high"] for k, v in true.items()])
        covered[-1].append(paired["low"] <= true["auc"] - norm.cdf(0.5 / 2**0.5) <= paired["high"])
    assert 0.9 <= np.min(np.mean(covered, 0)) <= np.max(np.mean(covered, 0)) <= most


def test_a_paired_difference_cancels_what_two_methods_share():
    calls, group = binormal(np.random.default_rng(0)), np.arange(120)
    gap = metrics.difference(
        resampled(calls, group), resampled(calls._replace(scores=calls.scores**2), group)
    )
    assert gap["auc"] == pytest.approx({"value": 0, "low": 0, "high": 0}, abs=1e-6)


def test_more_scans_of_the_same_patients_do_not_narrow_an_interval():
    calls, rows = binormal(np.random.default_rng(0)), np.repeat(np.arange(120), 5)
    once = metrics.intervals(resampled(calls, np.arange(120)))
    again = metrics.intervals(resampled(Calls(*(a[rows] for a in calls[:3])), rows))
    assert again["auc"] == pytest.approx(once["auc"])


@pytest.mark.parametrize(("kept", "exists"), [(0, "specificity"), (1, "sensitivity")])
def test_one_class_has_no_invented_figure(kept, exists):
    calls = binormal(np.random.default_rng(0))
    alone = Calls(*(a[calls.label == kept] for a in calls[:3]))
    assert metrics.intervals(resampled(alone, np.arange(60))).keys() == {
        "accuracy",
        exists,
        "brier",
    }


def test_the_threshold_follows_the_training_scans_alone():
    target, scores = np.array([0] * 9 + [1] + [-1] * 50), np.array([[0.85, 0.15], [0.95, 0.05]])
    assert list(decide(scores, prior(target, 2, "auto"))) == [1, 0]
    assert list(decide(scores, prior(target, 2, "off"))) == [0, 0]
    assert list(prior(np.array([0] * 6 + [1] * 5), 2, "auto")) == [0.5, 0.5]


@pytest.mark.parametrize(("folds", "expected"), [(None, 6), (3, 3)])
def test_sites_are_held_out_whole_and_their_patients_with_them(folds, expected):
    rng = np.random.default_rng(0)
    scans = table(
        rng.choice(["a", "b"], 200),
        rng.integers(0, 150, 200),
        hospital=rng.choice([*"uvwxyz"], 200),
    )
    replicas = make_replicas(scans, Config(split="hospital", folds=folds), given=False)
    assert len(replicas) == expected
    assert (sum(r.held_out for r in replicas) == 1).all()
    for replica, column in product(replicas, (scans.hospital, scans.group)):
        assert not set(column[replica.held_out]) & set(column[replica.training])
    with pytest.raises(InputError, match="no hospital"):
        make_replicas(scans.replace("z", ""), Config(split="hospital"), given=False)


def test_a_split_column_is_followed_in_any_spelling():
    scans = table(
        list("ababab"), range(6), split=["Train", "training ", "VAL", "dev", "Test", "test"]
    )
    (replica,) = make_replicas(scans, Config(split="column"), given=False)
    assert (list(replica.training), list(replica.held_out)) == (
        [1, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 1],
    )
    for changed, message in (
        ({"group": [0, 1, 2, 3, 4, 0]}, "leak"),
        ({"split": "tset"}, "must say"),
    ):
        with pytest.raises(InputError, match=message):
            make_replicas(scans.assign(**changed), Config(split="column"), given=False)


@given(st.integers(0, 999))
def test_shuffling_keeps_the_counts_and_each_patients_scans_alike(seed):
    group = np.random.default_rng(seed).permutation(np.arange(300) // 3)
    label = (group < 30).astype(int)
    found = shuffled(label, group, seed)
    assert found.sum() == label.sum()
    assert (pd.Series(found).groupby(group).nunique() == 1).all()
    assert abs(np.corrcoef(found, label)[0, 1]) < 0.4


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(2, 5))
def test_folds_keep_patients_whole_and_classes_even(seed, folds):
    rng = np.random.default_rng(seed)
    group = rng.integers(0, 80, 200)
    scans = table(np.where((group % 3 == 0) ^ (rng.random(200) < 0.1), "a", "b"), group)
    replicas = make_replicas(scans, Config(folds=folds, seed=seed, seeds=2), given=False)
    assert (sum(r.held_out for r in replicas[:folds]) == 1).all()
    assert any(
        (a.held_out != b.held_out).any() for a, b in zip(replicas, replicas[folds:], strict=False)
    )
    for replica in replicas:
        assert not set(group[replica.held_out]) & set(group[~replica.held_out])
        share = (scans.label[replica.held_out] == "a").mean()
        assert share == pytest.approx((scans.label == "a").mean(), abs=0.08)


@pytest.mark.parametrize(
    ("fold", "message"),
    [
        ("1212", "p0.*fold 1.*fold 2"),
        ("11 2", "no fold"),
        ("1111", "one fold"),
        ("1122", "class 'a'"),
    ],
)
def test_a_fold_column_that_cannot_work_is_refused(fold, message):
    scans = table(list("aabb"), [0, 0, 1, 2], fold=[name.strip() for name in fold])
    with pytest.raises(InputError, match=message):
        make_replicas(scans, Config(), given=True)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1.5", "2,5", "", "10"], "number"),
        (["20200131", "20200229", ""], "date"),
        (["2020-01-31 00:00:00", "2020-02-29"], "date"),
        (["31/01/2020", "01/02/2020"], "date"),
        (["31.01.2020", "01.02.2020"], "date"),
        (["01/02/2020", "03/04/2020"], "category (day and month order is unclear)"),
        (["B30f", "B70f", "1"], "category"),
    ],
)
def test_columns_are_read_as_what_they_are(cells, kind):
    assert interpret(cells)[0] == kind


def test_screening_tells_a_giveaway_from_noise_and_from_an_id():
    rng, label = np.random.default_rng(0), np.arange(300) % 2
    columns = {
        "noise": [str(v) for v in rng.random(300)],
        "id": [f"x{i // 4}-{i % 2}" for i in range(300)],  # telling only within a patient
        "band": [str(v) for v in np.where(label, rng.uniform(4, 6, 300), rng.choice([1, 9], 300))],
        "date": [f"2020-0{1 + k}-{rng.integers(10, 28)}" for k in label],
        "constant": ["a"] * 300,
    }
    auc = {row["column"]: row["auc"] for row in screen(columns, table(label, np.arange(300) // 4))}
    assert auc == pytest.approx({"band": 1, "date": 1, "noise": 0.5, "id": 0.5}, abs=0.1)


def test_a_column_that_gives_away_one_class_of_three_is_named():
    scans = table(np.resize(["covid", "viral", "well"], 90), np.arange(90))
    screened = screen({"source": list(np.where(scans.label == "covid", "web", "clinic"))}, scans)
    (warning,) = source_warnings({"cnn": {"auc": {"value": 0.99}}}, "cnn", screened, scans)
    assert "source (AUC 1.00) gives away the class covid" in warning

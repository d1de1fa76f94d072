import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn import metrics as sk

from ctgcn import Config, InputError
from ctgcn.evaluation import metrics
from ctgcn.evaluation.baseline import interpret, screen
from ctgcn.evaluation.splits import make_replicas


def table(label, group, **columns):
    names = [f"p{g}" for g in group]
    return pd.DataFrame({"id": names, "patient": names, "label": label, "group": group, **columns})


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(2, 4), st.integers(0, 1))
def test_metrics_equal_scikit_learns(seed, classes, positive):
    rng = np.random.default_rng(seed)
    label = np.append(np.arange(classes), rng.integers(0, classes, 30))
    scores = rng.integers(1, 4, (len(label), classes)).astype(float)  # full of ties
    scores /= scores.sum(1, keepdims=True)
    weights, predicted = rng.integers(1, 4, len(label)), scores.argmax(1)
    scored = [positive] if classes == 2 else list(range(classes))
    options = {"labels": scored, "average": "macro", "sample_weight": weights, "zero_division": 0}
    precision, recall, f1, _ = sk.precision_recall_fscore_support(label, predicted, **options)
    each = [
        (
            sk.roc_auc_score(label == c, scores[:, c], sample_weight=weights),
            sk.recall_score(label != c, predicted != c, sample_weight=weights),
        )
        for c in scored
    ]
    auc, specificity = np.mean(each, 0)
    accuracy = sk.accuracy_score(label, predicted, sample_weight=weights)
    found = metrics.weighted_metrics(label, scores, positive, weights[None].astype(float))
    np.testing.assert_allclose(found[:, 0], [auc, accuracy, recall, specificity, precision, f1])


def binormal(rng, count=120):
    label = np.arange(count) % 2
    p = norm.cdf(rng.normal(label - 0.5))
    return label, np.stack([1 - p, p], 1)


def test_intervals_cover_the_true_auc(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLES", 400)
    rng, true, covered = np.random.default_rng(0), norm.cdf(0.5**0.5), 0
    for _ in range(200):
        label, scores = binormal(rng)
        auc = metrics.intervals(label, [scores], np.arange(120), 1)["auc"]
        covered += auc["low"] <= true <= auc["high"]
    assert 180 <= covered <= 198


def test_more_scans_of_the_same_patients_do_not_narrow_an_interval():
    label, scores = binormal(np.random.default_rng(0))
    once = metrics.intervals(label, [scores], np.arange(120), 1)
    rows = np.repeat(np.arange(120), 5)
    assert metrics.intervals(label[rows], [scores[rows]], rows, 1)["auc"] == pytest.approx(
        once["auc"]
    )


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
    replicas = make_replicas(table(label, np.arange(300) // 4), Config(), given=False)
    auc = {row["column"]: row["auc"] for row in screen(columns, label, replicas)}
    assert auc == pytest.approx({"band": 1, "date": 1, "noise": 0.5, "id": 0.5}, abs=0.1)

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from ctgcn.evaluation import bootstrap
from ctgcn.evaluation.bootstrap import Scoring, difference, intervals
from tests.evaluation.cohorts import binormal, held_out

PATIENT = np.arange(120)


def resampled(scored, patient, **own):
    return bootstrap.bootstrap([scored], patient, Scoring(1, own=own)).overall


def only(scored, rows):
    return scored.only(rows)._replace(row=np.arange(len(scored.row[rows])))


@pytest.mark.parametrize(("gap", "folds", "most"), [(1, 1, 0.985), (1, 5, 0.985), (4, 5, 1)])
def test_intervals_have_their_coverage(gap, folds, most, monkeypatch):
    """At the wide gap, many cohorts have no error at all."""
    monkeypatch.setattr(bootstrap, "RESAMPLES", 400)
    rng, patient, covered = np.random.default_rng(0), np.arange(160) // 2, []
    names = ("accuracy", "sensitivity", "specificity", "ppv", "npv")
    true = dict.fromkeys(names, norm.cdf(gap / 2)) | {"auc": norm.cdf(gap / 2**0.5)}
    for _ in range(250):
        label = rng.integers(0, 2, 80).repeat(2)
        first, second = (
            resampled(binormal(rng, 160, g, 0.7, label, patient % folds), patient)
            for g in (gap, 0.5)
        )
        found, paired = intervals(first), difference(first, second)["auc"]
        covered.append([found[k]["low"] <= v <= found[k]["high"] for k, v in true.items()])
        covered[-1].append(paired["low"] <= true["auc"] - norm.cdf(0.5 / 2**0.5) <= paired["high"])
    assert 0.9 <= np.min(np.mean(covered, 0)) <= np.max(np.mean(covered, 0)) <= most


def test_a_paired_difference_cancels_what_two_methods_share():
    scored = binormal(np.random.default_rng(0))
    squared = scored._replace(scores=scored.scores**2)
    gap = difference(resampled(scored, PATIENT), resampled(squared, PATIENT))
    assert gap["auc"] == pytest.approx({"value": 0, "low": 0, "high": 0}, abs=1e-6)


def test_each_folds_own_calibration_moves_no_rank_metric_but_the_pooled_auc():
    scored = binormal(np.random.default_rng(0), fold=PATIENT % 3)
    moved = scored._replace(scores=scored.scores ** (4.0 ** scored.fold[:, None]))
    gap = difference(resampled(scored, PATIENT), resampled(moved, PATIENT))
    for name in ("auc", "site_auc", "pr_auc", "sensitivity_at_specificity"):
        assert gap[name] == pytest.approx({"value": 0, "low": 0, "high": 0}, abs=1e-6)
    assert gap["pooled_auc"]["value"] > 0.03


def test_more_scans_of_the_same_patients_do_not_narrow_an_interval():
    scored, rows = binormal(np.random.default_rng(0)), np.repeat(PATIENT, 5)
    once, again = resampled(scored, PATIENT), resampled(only(scored, rows), rows)
    assert intervals(again)["auc"] == pytest.approx(intervals(once)["auc"])


@pytest.mark.parametrize(("kept", "exists"), [(0, "specificity"), (1, "sensitivity")])
def test_one_class_has_no_invented_figure(kept, exists):
    scored = binormal(np.random.default_rng(0))
    found = intervals(resampled(only(scored, scored.label == kept), np.arange(60)))
    assert found.keys() == {"accuracy", exists, "brier"}


def test_a_fold_for_each_patient_gives_no_rank_metric_but_the_pooled_auc():
    found = resampled(binormal(np.random.default_rng(0), fold=PATIENT), PATIENT)
    absent = {"auc", "site_auc", "pr_auc", "sensitivity_at_specificity"}
    assert found.keys() - intervals(found).keys() == absent
    assert found.keys() - difference(found, found).keys() == absent


def test_an_own_metric_gets_the_resamples_of_the_built_in_ones(monkeypatch):
    monkeypatch.setattr(bootstrap, "OWN_RESAMPLES", 40)
    scored = binormal(np.random.default_rng(0))
    found = resampled(scored, PATIENT // 2, mine=lambda y, p: roc_auc_score(y, p[:, 1]))
    assert found["mine"].value == pytest.approx(found["auc"].value)
    np.testing.assert_allclose(found["mine"].resampled, found["auc"].resampled[:40], atol=1e-5)


def test_each_of_three_classes_has_its_own_auc_averaged_over_the_seeds():
    rng, label = np.random.default_rng(0), PATIENT % 3
    seeds = [held_out(label, rng.dirichlet([1, 1, 1], 120)) for _ in range(2)]
    by_class = bootstrap.bootstrap(seeds, PATIENT, Scoring(0)).by_class
    expected = {
        c: np.mean([roc_auc_score(label == c, one.scores[:, c]) for one in seeds]) for c in range(3)
    }
    assert {c: found["auc"].value for c, found in by_class.items()} == pytest.approx(expected)

import numpy as np
import pytest

from ctgcn.evaluation.screening import interpret, screen
from ctgcn.evaluation.shortcuts import find_shortcuts
from tests.evaluation.cohorts import table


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
    aucs = {"cnn": dict.fromkeys(scans.label, 0.99)}
    (warning,), columns = find_shortcuts(aucs, "cnn", screened, scans)
    assert columns == ["source"]
    assert "source (AUC 1.00) gives away the class covid" in warning

"""When two labels are one class, and two ids one patient."""

import numpy as np
import pandas as pd
import pytest

from ctgcn import open_cohort
from ctgcn.data.cohorts.cases import read_cases


@pytest.fixture
def opened(tmp_path):
    def opened(labels, patients=None, **options):
        x = np.random.default_rng(0).normal(size=(len(labels), 2))
        table = pd.DataFrame({"label": labels, "patient": patients or range(len(labels))})
        table.assign(x=x[:, 0], y=x[:, 1]).to_csv(tmp_path / "t.csv", index=False)
        return open_cohort(tmp_path / "t.csv", regions=False, **options)

    return opened


def labels_of(cohort):
    return [entry.label for entry in cohort.entries]


@pytest.mark.parametrize(
    "spellings",
    [
        "COVID-19|covid19|Covid 19|COVID_19|COVID\N{EN DASH}19|covid - 19|Covid-19.",
        "CT-1|CT1|ct 1",
        "non-COVID|noncovid|Non COVID",
        "HER2-|HER-2 -|her2\N{MINUS SIGN}|HER2 (-)",
        "1.5|1,5",
        "1|1.0|+1",
    ],
)
def test_spellings_that_differ_in_punctuation_take_the_commonest(spellings, opened):
    first, *rest = spellings.split("|")
    assert set(labels_of(opened([*rest, first, first]))) == {first.lower()}


@pytest.mark.parametrize(
    "classes",
    [
        "+|-|++|+/-",
        "1|-1|0",
        "1.5|15|1-5|.15",
        "her2+|her2-|her2",
        "er+/pr-|er-/pr+|er-/pr-",
        "score -1|score 1",
        "<5|>5|5",
        "covid|covid?",
        "none|mild|severe",
        "indeterminate|other|benign",
        "कम|काम",
    ],
)
def test_marks_that_mean_something_keep_classes_apart(classes, opened):
    assert labels_of(opened(classes.split("|"))) == classes.split("|")


def test_words_for_unknown_are_no_class(opened):
    blanks = ["Unknown", "?", "??", "N/A", "n.a.", "not_available", "(unknown)", "-", "--", "None"]
    cases = read_cases(opened(["covid", "normal", *blanks]))
    assert cases.classes == ["covid", "normal"]
    assert [p.error.cause for p in cases.problems] == ["the label is missing"] * len(blanks)


def test_classes_are_picked_and_known_across_punctuation(opened):
    picked = opened(["CT-0", "CT-1", "CT2"], classes={"well": ["ct0"], "ill": ["CT 1", "CT-2"]})
    assert labels_of(picked) == ["well", "ill", "ill"]
    assert labels_of(opened(["covid19"], known_classes=["covid-19", "normal"])) == ["covid-19"]
    assert labels_of(opened(["-", "-"], known_classes=["+", "-"])) == ["-", "-"]


def test_ids_that_differ_in_zeros_share_a_fold(opened):
    ids = ["7", "007", "7.0", "70", "P-07", "p7", "1-11", "11-1"]
    table = read_cases(opened(["a"] * len(ids), ids)).table
    assert list(table.group) == [0, 0, 0, 1, 2, 2, 3, 4]
    assert list(table.patient[:2]) == ["7", "007"]

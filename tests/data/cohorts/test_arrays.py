import numpy as np
import pandas as pd
import pytest

from ctgcn import InputError, cohort_from_arrays, plan_study
from ctgcn.study import datasets

X = np.random.default_rng(0).integers(0, 255, (8, 5, 4, 1)).astype(np.uint8)
TABLE = pd.DataFrame(
    {
        "Diagnosis": ["COVID-19", "normal", "covid19", "Normal "] * 2,
        "Patient ID": [7, 8, 9, 10, "007", 11, 12, 13],
        "Site": [1.0, 1, 2, 2, 1, 1, None, 2],
    }
)


def test_arrays_are_used_as_given_and_the_table_reads_as_a_manifest():
    study = plan_study(cohort_from_arrays(X, TABLE), folds=2, quiet=True)
    loaded, scans = datasets.load(study.cases), study.cases.table
    assert loaded.dtype == X.dtype
    np.testing.assert_array_equal(loaded, X)
    assert study.labels.tolist() == [0, 1] * 4
    assert scans.group[0] == scans.group[4]
    assert (scans.hospital == "").tolist() == TABLE.Site.isna().tolist()


def test_one_image_under_two_patients_stays_in_one_fold():
    x = X.copy()
    x[3] = x[1]
    scans = plan_study(cohort_from_arrays(x, TABLE), folds=2, quiet=True).cases.table
    assert scans.group[1] == scans.group[3] != scans.group[5]


@pytest.mark.parametrize(
    ("message", "x", "table"),
    [
        ("x has 7 rows, but the table has 8", X[1:], TABLE),
        ("Row 1 of x has a value that is not finite", X * np.nan, TABLE),
        ("in the same shape", [[1, 2], [3]], TABLE[:2]),
        ("a row for each scan", np.ones(8), TABLE),
        ("could each be the label", X, TABLE.assign(target=1)),
        ("different orders", pd.DataFrame(X[:, 0, :, 0])[::-1], TABLE),
    ],
)
def test_a_mistake_is_named(message, x, table):
    with pytest.raises(InputError, match=message):
        cohort_from_arrays(x, table)

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctgcn import InputError
from ctgcn.evaluation.splits import Splitting, make_splits, shuffled
from tests.evaluation.cohorts import table


@pytest.mark.parametrize(("folds", "expected"), [(None, 6), (3, 3)])
def test_sites_are_held_out_whole_and_their_patients_with_them(folds, expected):
    rng = np.random.default_rng(0)
    scans = table(
        rng.choice(["a", "b"], 200),
        rng.integers(0, 150, 200),
        hospital=rng.choice([*"uvwxyz"], 200),
    )
    splits = make_splits(scans, Splitting(split="hospital", folds=folds), given=False)
    assert len(splits) == expected
    assert (sum(s.held_out for s in splits) == 1).all()
    for split, column in product(splits, (scans.hospital, scans.group)):
        assert not set(column[split.held_out]) & set(column[split.training])
    with pytest.raises(InputError, match="no hospital"):
        make_splits(scans.replace("z", ""), Splitting(split="hospital"), given=False)


def test_a_split_column_is_followed_in_any_spelling():
    scans = table(
        list("ababab"), range(6), split=["Train", "training ", "VAL", "dev", "Test", "test"]
    )
    (split,) = make_splits(scans, Splitting(split="column"), given=False)
    assert (list(split.training), list(split.held_out)) == (
        [1, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 1],
    )
    for changed, message in (
        ({"group": [0, 1, 2, 3, 4, 0]}, "leak"),
        ({"split": "tset"}, "must say"),
    ):
        with pytest.raises(InputError, match=message):
            make_splits(scans.assign(**changed), Splitting(split="column"), given=False)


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
    splits = make_splits(scans, Splitting(folds=folds, seed=seed, seeds=2), given=False)
    assert (sum(s.held_out for s in splits[:folds]) == 1).all()
    assert any(
        (a.held_out != b.held_out).any() for a, b in zip(splits, splits[folds:], strict=False)
    )
    for split in splits:
        assert not set(group[split.held_out]) & set(group[~split.held_out])
        share = (scans.label[split.held_out] == "a").mean()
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
        make_splits(scans, Splitting(), given=True)


def test_shuffled_folds_share_a_rare_class_exactly():
    """Before version 1.8, scikit-learn's shuffle lost track of each group's classes."""
    group = np.arange(200) // 2
    scans = table(np.where(group < 10, "rare", "common"), group)
    splits = make_splits(scans, Splitting(folds=5, seeds=6), given=False)
    for split in splits:
        assert scans.label[split.held_out].value_counts().to_dict() == {"common": 36, "rare": 4}
    assert len({split.held_out.tobytes() for split in splits}) == 30

"""Patient-grouped, stratified folds."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from natsort import natsorted
from sklearn.model_selection import StratifiedGroupKFold

from ctgcn.config import Config
from ctgcn.errors import InputError, listing


class Replica(NamedTuple):
    """One fold of one seed."""

    seed: int
    number: int
    fold: str  # as the outputs name it
    held_out: np.ndarray

    def target(self, codes: np.ndarray) -> np.ndarray:
        """`codes` with -1 for the held-out scans. Fits get this, and never the full labels."""
        return np.where(self.held_out, -1, codes).astype(np.int32)


def _given_folds(scans: pd.DataFrame) -> np.ndarray:
    if (scans.fold == "").any():
        blank = listing(scans.id[scans.fold == ""])
        raise InputError(f"These scans have no fold. Fill it in, or drop the column:{blank}")
    parted = [
        ", ".join(
            f"{s.id} ({s.patient}, fold {s.fold})"
            for s in group.drop_duplicates("fold").itertuples()
        )
        for _, group in scans[scans.groupby("group").fold.transform("nunique") > 1].groupby("group")
    ]
    if parted:
        raise InputError(
            "The fold column puts one patient, or copies of one image, in several folds, which "
            f"would leak. Give each line's scans one fold:{listing(parted)}"
        )
    if scans.fold.nunique() < 2:
        raise InputError("The fold column names one fold only. Cross-validation needs two or more.")
    return scans.fold.to_numpy()


def _drawn_folds(scans: pd.DataFrame, folds: int, seed: int) -> np.ndarray:
    patients = scans.groupby("label").group.nunique()
    if patients.min() < folds:
        raise InputError(
            f"Too few patients for {folds} folds: class {patients.idxmin()!r} has {patients.min()} "
            "(patients who share an image count once). Add patients, or lower --folds."
        )
    fold = np.empty(len(scans), object)
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for number, (_, held_out) in enumerate(splitter.split(fold, scans.label, scans.group)):
            fold[held_out] = str(number)
    return fold


def make_replicas(scans: pd.DataFrame, config: Config, given: bool) -> list[Replica]:
    """Every fold of every seed. Each seed draws its own folds, unless the manifest gives them."""
    replicas, classes = [], set(scans.label)
    for seed in range(config.seed, config.seed + config.seeds):
        fold = _given_folds(scans) if given else _drawn_folds(scans, config.folds, seed)
        for number, name in enumerate(natsorted(set(fold))):
            if absent := classes - set(scans.label[fold != name]):
                raise InputError(
                    f"Too few patients of class {min(absent)!r}: all are in fold {name}, so its "
                    "model has none to learn from. Spread them over several folds."
                )
            replicas.append(Replica(seed, number, name, fold == name))
    return replicas

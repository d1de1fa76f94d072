"""A saved model's folds at work on new scans, through each method's own `predict`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ctgcn.data.cohorts.cases import Cases
from ctgcn.errors import InputError
from ctgcn.imaging.inputs import Inputs, from_json
from ctgcn.methods.base import Dataset, Fitted, Fold, Method, Predictions, chain
from ctgcn.study.datasets import make_dataset
from ctgcn.study.runner import checked
from ctgcn.study.storage.model import Model
from ctgcn.training.runtime import Runtime


class Ensemble:
    """Each checkpoint is read once, and what several methods build on is computed once."""

    def __init__(
        self,
        model: Model,
        methods: Mapping[str, Method],
        cases: Mapping[Inputs | None, Cases],
        columns: pd.DataFrame,
    ) -> None:
        self.model, self.methods, self.cases, self.runtime = model, methods, cases, Runtime()
        self.prior = np.mean([saved["prior"] for saved in model.folds.values()], 0)
        self._fits: dict[str, list[Fitted]] = {}
        self._predictions: dict[str, list[Predictions]] = {}
        self._data = {}
        for inputs, read in cases.items():
            names = read.cohort.feature_names
            order = model.feature_order(names) if names else slice(None)
            facts = columns, model.classes, model.index["positive"], None, order
            self._data[inputs] = make_dataset(read, inputs, *facts, is_new=True)

    def inputs(self, name: str) -> Inputs | None:
        return from_json(self.model.index["methods"][name]["inputs"])

    def data(self, name: str) -> Dataset:
        return self._data[self.inputs(name)]

    def parts(self, name: str) -> list[tuple[Method, str]]:
        """A method and all that it builds on, the first model first, each with its checkpoint."""
        parts, saved = chain(self.methods[name]), self.model.index["methods"][name]["checkpoints"]
        if [part.checkpoint for part in parts] != [one.partition("-")[0] for one in saved]:
            raise InputError(f"The method {name} is not the one that the model was trained with.")
        return list(zip(parts, saved, strict=True))

    def fits(self, part: Method, checkpoint: str) -> list[Fitted]:
        if checkpoint not in self._fits:
            folds = list(self.model.folds) if part.per_fold else [None]
            found = [self.model.fitted(checkpoint, fold) for fold in folds]
            self._fits[checkpoint] = found * (len(self.model.folds) // len(found))
        return self._fits[checkpoint]

    def _folds(self, data: Dataset) -> list[Fold]:
        nobody, found = np.full(len(data), -1, np.int32), []
        for name, saved in self.model.folds.items():
            seed, number = map(int, name.removeprefix("seed").split("-fold"))
            found.append(
                Fold(seed, number, nobody, nobody < 0, np.array(saved["prior"]), name=name)
            )
        return found

    def by_fold(self, name: str) -> list[Predictions]:
        data = self.data(name)
        earlier: list[Any] = [Predictions(np.zeros(0), data.inputs)] * len(self.model.folds)
        for part, checkpoint in self.parts(name):
            if checkpoint not in self._predictions:
                fits = self.fits(part, checkpoint)
                folds = [
                    replace(fold, method=part, info=fit.info, earlier=lambda given=given: given)  # type: ignore[misc]
                    for fold, fit, given in zip(self._folds(data), fits, earlier, strict=True)
                ]
                found = zip(part.predict(data, folds, fits, self.runtime), folds, strict=True)
                self._predictions[checkpoint] = [
                    checked(part, data, p, f.earlier) for p, f in found
                ]
            earlier = self._predictions[checkpoint]
        return earlier

    def mean(self, name: str) -> Predictions:
        """A scan is marked if no fold could place it in its graph."""
        scores, _, marks, regions = zip(*self.by_fold(name), strict=True)
        return Predictions(
            np.mean(scores, 0),
            fallback=None if marks[0] is None else np.all(marks, 0),
            regions=None if regions[0] is None else np.mean(regions, 0),
        )

"""What the COPD paper compares its network with, on the same regions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ctgcn.errors import InputError
from ctgcn.evaluation.estimators import class_probabilities
from ctgcn.imaging.inputs import Regions
from ctgcn.methods.base import Dataset, Fitted, Fold, Predictions
from ctgcn.methods.classical import Linear
from ctgcn.methods.image_classifier import ImageClassifier, StartingWeights
from ctgcn.methods.regions import RULES, OnRegions, of_rows
from ctgcn.training import regions
from ctgcn.training.runtime import Runtime

# Scaled features mostly lie within this of zero.
REACH = 3


@dataclass(frozen=True, kw_only=True)
class RegionTrees(OnRegions):
    """LightGBM on single regions, each with its patient's label; then the `rule` of `RegionGcn`.

    Example:
        >>> baseline = RegionTrees(rule="noisy_or")
    """

    rule: str = "mean"

    title: ClassVar[str] = "LightGBM"
    scores_new_scans: ClassVar[bool] = False

    @property
    def summary(self) -> str:
        return "is gradient boosting on single regions"

    def fit(self, data: Dataset, folds: Sequence[Fold], runtime: Runtime) -> Iterator[Fitted]:
        from lightgbm import LGBMClassifier  # it needs OpenMP, which not every machine has

        for fold in folds:
            x = self.first_step.apply(data, fold, fold.start().state, runtime)
            target = fold.target.repeat(data.inputs.sizes)
            trees = LGBMClassifier(
                random_state=fold.seed, deterministic=True, force_col_wise=True, verbose=-1
            )
            training = x[target >= 0], target[target >= 0]
            yield Fitted({"scores": class_probabilities(trees, *training, x, len(data.classes))})

    def predict(
        self, data: Dataset, folds: Sequence[Fold], fits: Sequence[Fitted], runtime: Runtime
    ) -> Iterator[Predictions]:
        for logits in (np.log(fit.state["scores"].clip(1e-12)) for fit in fits):
            yield Predictions(
                regions.patient_scores(logits, data.inputs.sizes, self.rule, data.positive)
            )

    def describe(self, data: Dataset, folds: Sequence[Fold]) -> str:
        return f"LightGBM was fitted to single regions; a patient's score was {RULES[self.rule]}."


@dataclass(frozen=True)
class RegionMatrix(OnRegions):
    """A 2D `classifier` on each patient's matrix of regions by features, resized to `shape`.

    Example:
        >>> import functools, ctgcn
        >>> baseline = RegionMatrix(ImageClassifier(functools.partial(ctgcn.Backbone, "light2")))
    """

    classifier: ImageClassifier
    shape: tuple[int, ...] = (80, 320)

    title: ClassVar[str] = "CNN"
    checkpoint: ClassVar[str] = "cnn"

    @property
    def weights(self) -> StartingWeights | None:
        return self.classifier.weights

    @property
    def summary(self) -> str:
        return "sees each patient's matrix of region features as a picture"

    def check(self, data: Dataset, folds: Sequence[Fold]) -> list[str]:
        return super().check(data, folds) + self.classifier.check(data, folds)

    def folds_at_once(self, data: Dataset, runtime: Runtime) -> int:
        return 1

    def _pictures(
        self, data: Dataset, fold: Fold, state: Mapping[str, Any], runtime: Runtime
    ) -> Dataset:
        from ctgcn.imaging.slices import resize  # slow to load

        x = (self.first_step.apply(data, fold, state, runtime) / (2 * REACH) + 0.5).clip(0, 1)
        matrices, size = (
            np.split(x, np.cumsum(data.inputs.sizes)[:-1]),
            (self.shape[0], self.shape[1]),
        )
        return of_rows(data, np.stack([resize(m, size) for m in matrices])[..., None], data.patient)

    def fit(self, data: Dataset, folds: Sequence[Fold], runtime: Runtime) -> Iterator[Fitted]:
        for fold in folds:
            features, own = fold.start().state, replace(fold, method=fold.method.classifier)
            pictures = self._pictures(data, fold, features, runtime)
            (fit,) = self.classifier.fit(pictures, [own], replace(runtime, fits=1))
            yield fit._replace(state={"network": fit.state, "features": features})

    def predict(
        self, data: Dataset, folds: Sequence[Fold], fits: Sequence[Fitted], runtime: Runtime
    ) -> Iterator[Predictions]:
        for fold, fit in zip(folds, fits, strict=True):
            pictures = self._pictures(data, fold, fit.state["features"], runtime)
            network = fit._replace(state=fit.state["network"])
            yield from self.classifier.predict(pictures, [fold], [network], runtime)

    def describe(self, data: Dataset, folds: Sequence[Fold]) -> str:
        trained = self.classifier.describe(data, folds)
        return f"Each patient's matrix of features was taken as a picture. {trained}"


@dataclass(frozen=True)
class EmphysemaIndex(Linear):
    """The share of the lung below -950 HU, calibrated in the fold.

    Example:
        >>> baseline = EmphysemaIndex(prepare=Regions())
    """

    prepare: Regions | None = None

    @property
    def summary(self) -> str:
        return "is the share of lung below -950 HU"

    def check(self, data: Dataset, folds: Sequence[Fold]) -> list[str]:
        if getattr(data.inputs, "records", None) is None:
            raise InputError("The emphysema index needs scans, with prepare=Regions().")
        return []

    def _on_index(self, data: Dataset, folds: Sequence[Fold]) -> list[Fold]:
        index = data.inputs.records["index"][np.cumsum(data.inputs.sizes) - 1, None]
        return [replace(fold, earlier=lambda: Predictions(np.zeros(0), index)) for fold in folds]

    def fit(self, data: Dataset, folds: Sequence[Fold], runtime: Runtime) -> Iterable[Fitted]:
        return super().fit(data, self._on_index(data, folds), runtime)

    def predict(
        self, data: Dataset, folds: Sequence[Fold], fits: Sequence[Fitted], runtime: Runtime
    ) -> Iterable[Predictions]:
        return super().predict(data, self._on_index(data, folds), fits, runtime)

    def describe(self, data: Dataset, folds: Sequence[Fold]) -> str:
        return "The emphysema index was the share of lung below -950 HU, calibrated in each fold."

"""From many features to few, fitted on a fold's training scans and shared between methods."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ctgcn.methods.base import Dataset, Fitted, Fold, Method, Step
from ctgcn.models.classical import selection
from ctgcn.training.hardware.devices import on_cores
from ctgcn.training.runtime import Runtime


@dataclass(frozen=True)
class Rfe:
    """Recursive feature elimination: drops a ridge classifier's least weight, again and again.

    Args:
        keep: how many features are left.
        row_sum: divide each scan's features by their sum, in place of standardising each feature.

    Example:
        >>> Rfe(20).describe(20)
        'Recursive elimination with a ridge classifier kept 20 standardised features.'
    """

    keep: int = 20
    row_sum: bool = False

    @property
    def kind(self) -> str:
        return "rfe_row_sum" if self.row_sum else "rfe"

    def describe(self, kept: object) -> str:
        what = (
            "features, each scan's divided by their sum"
            if self.row_sum
            else "standardised features"
        )
        return f"Recursive elimination with a ridge classifier kept {kept} {what}."


@dataclass(frozen=True)
class Components:
    """The first principal components of the robustly scaled features.

    Args:
        keep: how many.

    Example:
        >>> Components(8).describe(8)
        'The features were reduced to 8 principal components.'
    """

    keep: int = 20
    kind: ClassVar[str] = "components"

    def describe(self, kept: object) -> str:
        return f"The features were reduced to {kept} principal components."


Reduction = Rfe | Components


def reduced(state: Mapping[str, Any], features: np.ndarray) -> np.ndarray:
    return selection.restore(state).apply(features)


@dataclass(frozen=True)
class Reduce(Step):
    reduction: Reduction
    on: Method | None

    title: ClassVar[str] = "Features"

    def fit(self, data: Dataset, folds: Sequence[Fold], runtime: Runtime) -> Iterable[Fitted]:
        def one(fold: Fold) -> Fitted:
            features, how = fold.features, self.reduction
            state = selection.select(features, fold.target, how.keep, how.kind)._asdict()
            return Fitted(state, {"kept": min(how.keep, features.shape[1])})

        return on_cores(one, folds)

    def describe(self, data: Dataset, folds: Sequence[Fold]) -> str:
        return self.reduction.describe(folds[0].info.get("kept", f"at most {self.reduction.keep}"))

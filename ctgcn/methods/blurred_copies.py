"""Oversampling of a rare class with blurred copies, as in the radiograph study."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax, softmax

from ctgcn.methods.base import Dataset, Fitted, Fold, Method, Predictions
from ctgcn.methods.image_classifier import ImageClassifier
from ctgcn.training.runtime import Runtime

COPIES = 4


def smallest_class(fold: Fold) -> int:
    return int(np.bincount(fold.target[fold.training], minlength=len(fold.prior)).argmin())


def with_copies(data: Dataset, folds: Sequence[Fold]) -> tuple[Dataset, list[Fold]]:
    """The images, followed by the copies that any fold needs. Each fold trains on its own alone."""
    from ctgcn.imaging.slices import blurred  # slow to load

    wanted = [np.where(fold.target == smallest_class(fold), fold.target, -1) for fold in folds]
    rows, images = np.flatnonzero(np.max(wanted, 0) >= 0), data.inputs

    @cache
    def load() -> np.ndarray:
        return data.load(
            *(copy.astype(images.dtype) for row in rows for copy in blurred(images[row]))
        )

    targets = (
        np.append(f.target, w[rows].repeat(COPIES)) for f, w in zip(folds, wanted, strict=True)
    )
    return replace(data, load=load), [
        replace(f, target=t) for f, t in zip(folds, targets, strict=True)
    ]


def undo_pull(scores: np.ndarray, fold: Fold) -> np.ndarray:
    """What to add to the logits, to take out the copies' pull towards their class.

    They make it seem up to five times as common, but less so the better a network tells them from
    originals. So the pull is measured, on the training originals.
    """
    toward = np.eye(scores.shape[1])[smallest_class(fold)]
    shifts = -np.linspace(0, np.log(1 + COPIES), 33)[:, None] * toward
    logits, labels = np.log(scores[fold.training].clip(1e-300)), fold.target[fold.training]
    tried = log_softmax(logits + shifts[:, None], 2)
    return shifts[tried[:, np.arange(len(labels)), labels].sum(1).argmax()]


@dataclass(frozen=True)
class WithBlurredCopies(Method):
    """A 2D classifier whose smallest training class gains four blurred copies of each image.

    They are Gaussian 3, bilateral 15, mean 5 and median 5. Held-out images never get copies.

    Args:
        classifier: the network to train on them.

    Example:
        >>> import functools, ctgcn
        >>> method = WithBlurredCopies(ImageClassifier(functools.partial(ctgcn.Backbone, "light2")))
    """

    classifier: ImageClassifier

    title: ClassVar[str] = ImageClassifier.title
    checkpoint: ClassVar[str] = ImageClassifier.checkpoint
    is_network: ClassVar[bool] = True

    def __getattr__(self, name: str) -> Any:
        if name in ("first_step", "prepare", "network", "weights", "saliency"):
            return getattr(self.classifier, name)
        return super().__getattr__(name)

    @property
    def summary(self) -> str:
        return self.classifier.summary

    def check(self, data: Dataset, folds: Sequence[Fold]) -> list[str]:
        return self.classifier.check(data, folds)

    def depends_on(self, data: Dataset, fold: Fold) -> Any:
        return self.classifier.depends_on(data, fold)

    def folds_at_once(self, data: Dataset, runtime: Runtime) -> int:
        return self.classifier.folds_at_once(data, runtime)

    def fit(self, data: Dataset, folds: Sequence[Fold], runtime: Runtime) -> Iterator[Fitted]:
        inner = [replace(fold, method=fold.method.classifier) for fold in folds]
        fits = self.classifier.fit(*with_copies(data, inner), runtime)
        pulled = self.classifier.predict(data, inner, fits, runtime)
        for fold, fit, predictions in zip(folds, fits, pulled, strict=True):
            shift = undo_pull(predictions.scores, fold).tolist()
            yield fit._replace(info={**fit.info, "shift": shift})

    def predict(
        self, data: Dataset, folds: Sequence[Fold], fits: Sequence[Fitted], runtime: Runtime
    ) -> Iterator[Predictions]:
        for fit, pulled in zip(
            fits, self.classifier.predict(data, folds, fits, runtime), strict=True
        ):
            logits = np.log(pulled.scores.clip(1e-300)) + fit.info.get(
                "shift", 0
            )  # format 3: in the head
            yield pulled._replace(scores=softmax(logits, 1))

    def describe(self, data: Dataset, folds: Sequence[Fold]) -> str:
        return (
            f"{self.classifier.describe(data, folds)} Each training image of the smallest class "
            "had four blurred copies, whose pull on the scores was then measured and taken out."
        )

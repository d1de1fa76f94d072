"""An earlier study's network as the start of another."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctgcn.data.cohorts.cases import Cases
from ctgcn.data.scans.files import AnyPath
from ctgcn.errors import InputError, listing
from ctgcn.study.storage.model import Model, open_model


@dataclass(frozen=True)
class StudyWeights:
    """The network of an earlier study's first fold, restored from its Orbax checkpoint.

    A study that starts from it refuses to score any patient or image that the earlier one was
    trained on, and so does its model in `predict`.

    Args:
        workdir: the earlier study's, or its model folder.
        checkpoint: the network's folder in each fold of that model.

    Example:
        >>> ImageClassifier(MyNet, weights=StudyWeights("runs/lidc"))  # doctest: +SKIP
    """

    workdir: AnyPath = field(compare=False)
    checkpoint: str = "cnn"
    model: Model = field(init=False, compare=False, repr=False)
    name: str = field(init=False)  # its model's, and never its path

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", open_model(self.workdir))
        object.__setattr__(self, "name", f"study-{self.model.name}")

    def check(self) -> None:
        if not (self.model.folder / next(iter(self.model.folds)) / self.checkpoint).exists():
            raise InputError(f"{self.workdir} holds no trained image network to start from.")

    def load(self, shapes: Any) -> Any:
        return self.model.fitted(self.checkpoint, next(iter(self.model.folds))).state

    def describe(self) -> str:
        kind = "synthetic scans" if self.model.index["synthetic"] else "other scans"
        return f"the weights of an earlier study on {self.model.size} {kind}"

    def require_unseen(self, cases: Cases, scored: np.ndarray) -> None:
        if (seen := self.model.has_seen(cases) & scored).any():
            raise InputError(
                f"The weights from {self.workdir} were trained on the patient or image of these "
                f"scans, so they cannot be held out:{listing(cases.table.id[seen], 5)}\nTake them "
                "out of the cohort. If they are other people with the same ids, give them other "
                "ids in a manifest's patient column."
            )

"""A study's arms: each method with its inputs and labels, as it is and under each control."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from ctgcn.errors import InputError
from ctgcn.evaluation.analysis import SHUFFLED
from ctgcn.evaluation.splits import shuffled
from ctgcn.imaging.inputs import Inputs, Volumes
from ctgcn.methods.base import Dataset, Fold, Method, code_name, inputs_of, steps
from ctgcn.study.datasets import make_dataset
from ctgcn.study.plan import Study
from ctgcn.study.runner import make_fold
from ctgcn.training.identity import identity

CONTROLS = {
    SHUFFLED: "As a control, the study was repeated with the labels permuted between patients.",
    "lungs_removed": "As a control, the study was repeated with the lungs filled with water.",
}


class Arm(NamedTuple):
    method: Method
    inputs: Inputs | None
    labels: np.ndarray
    folds: list[Fold]


def require_methods(methods: Any) -> None:
    if not isinstance(methods, Mapping) or not methods:
        raise InputError('methods must name at least one, as in {"linear": ctgcn.Linear()}.')
    for name, method in methods.items():
        if not isinstance(name, str) or not name.partition("@")[0].strip():
            raise InputError(f"A method's name must be text, not {name!r}.")
        if not isinstance(method, Method):
            raise InputError(
                f"{name}: {code_name(method)} is not a method. Wrap a network in ImageClassifier, "
                "or an estimator in Sklearn."
            )
    if all("@" in name for name in methods):
        raise InputError(
            "An @ in a name marks a variation. At least one method needs a plain name."
        )


def first_inputs(methods: Mapping[str, Method]) -> Inputs | None:
    return next(filter(None, map(inputs_of, methods.values())), None)


class Arms:
    """Checks the methods against the cohort, and reads it in each way that they ask for."""

    def __init__(
        self,
        study: Study,
        methods: Mapping[str, Method],
        controls: Sequence[str],
        keep: Mapping[str, Method] | None,
        memory_gb: float | None,
    ) -> None:
        require_methods(methods)
        self.study, self.methods, self.memory_gb = study, dict(methods), memory_gb
        self.controls = [controls] if isinstance(controls, str) else list(controls)
        if unknown := set(self.controls) - CONTROLS.keys():
            raise InputError(f"{min(unknown)!r} is not one of the controls: {', '.join(CONTROLS)}.")
        self.plain = {name: method for name, method in methods.items() if "@" not in name}
        usual = {name: method for name, method in self.plain.items() if method.scores_new_scans}
        self.kept, self.salt = dict(usual if keep is None else keep), secrets.token_hex(16)
        self.folds = self._make_folds(study.labels)
        self.reported = {name: self.arm(method) for name, method in methods.items()}
        for control in self.controls:
            self.reported |= {f"{name}@{control}": arm for name, arm in self._under(control)}
        used = [study.inputs, *(arm.inputs for arm in self.reported.values())]
        used += [self.arm(method).inputs for method in self.kept.values()]
        self.cases = {inputs: study.read(inputs) for inputs in dict.fromkeys(used)}
        self._loaded: dict[Inputs | None, Dataset] = {}

    def _make_folds(self, labels: np.ndarray) -> list[Fold]:
        study = self.study
        return [
            make_fold(split, labels, len(study.classes), study.balance) for split in study.splits
        ]

    def arm(self, method: Method) -> Arm:
        inputs = self.study.inputs and (inputs_of(method) or self.study.inputs)
        return Arm(method, inputs, self.study.labels, self.folds)

    def _under(self, control: str) -> Iterator[tuple[str, Arm]]:
        study = self.study
        labels = shuffled(study.labels, study.cases.table.group.to_numpy(int), study.splitting.seed)
        folds = self._make_folds(labels)
        for name, arm in ((name, self.reported[name]) for name in self.plain):
            if control == SHUFFLED:
                yield name, arm._replace(labels=labels, folds=folds)
            elif not isinstance(arm.inputs, Volumes):
                raise InputError("The control lungs_removed needs scans that are read as volumes.")
            elif arm.method.sees_inputs:
                yield name, arm._replace(inputs=replace(arm.inputs, lungs="removed"))

    def dataset(self, inputs: Inputs | None) -> Dataset:
        """Only the latest stays in memory."""
        if inputs not in self._loaded:
            study, cases = self.study, self.cases[inputs]
            facts = study.columns, study.classes, study.positive, self.memory_gb
            self._loaded = {inputs: make_dataset(cases, inputs, *facts, salt=self.salt)}
        return self._loaded[inputs]

    def check(self) -> list[str]:
        """Raises `InputError`, or returns the plain methods' remarks."""
        found: list[str] = []
        for name, method in self.methods.items():
            data = self.dataset(self.reported[name].inputs)
            remarks = [remark for step in steps(method) for remark in step.check(data, self.folds)]
            found += remarks * (name in self.plain)
        self.require_unseen()
        return list(dict.fromkeys(found))

    def earlier_studies(self) -> list[Any]:
        """The `StudyWeights` that any method starts from."""
        given = (getattr(s, "weights", None) for m in self.methods.values() for s in steps(m))
        return list(dict.fromkeys(one for one in given if hasattr(one, "require_unseen")))

    def require_unseen(self) -> None:
        scored = np.any([split.held_out for split in self.study.splits], 0)
        for weights in self.earlier_studies():
            weights.require_unseen(self.study.cases, scored)

    def describe(self, infos: Mapping[str, Sequence[Mapping[str, Any]]]) -> dict[str, Any]:
        """What was done, in words. `infos` has each fold's, by the identity of a step."""
        paragraphs: dict[str, list[str]] = {}
        told: dict[str, str] = {}  # each sentence, with the first method that it was said of
        for name, method in self.plain.items():
            inputs = self.reported[name].inputs
            sentences = [inputs.describe()] if inputs and method.sees_inputs else []
            for step in steps(method):
                each = zip(self.folds, infos.get(identity(step), repeat({})), strict=False)
                folds = [replace(fold, method=step, info=info) for fold, info in each]
                sentences.append(step.describe(self.dataset(inputs), folds))
            same = told.get(sentences[-1]) if sentences[-1] else None
            new = [words for words in sentences if words and told.setdefault(words, name) == name]
            more = [f"It {method.summary}."] if method.on and method.summary else []
            paragraphs[name] = [*new, *[f"Its fit was as for {same}."] * bool(same), *more]
        return {
            "design": " ".join([self.study.describe(), *map(CONTROLS.__getitem__, self.controls)]),
            "methods": {name: " ".join(said) for name, said in paragraphs.items() if said},
            "summaries": {name: m.summary for name, m in self.plain.items() if m.summary},
        }

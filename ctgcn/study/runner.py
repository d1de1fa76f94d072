"""The one loop over all methods and folds: it shares equal fits, batches, saves and resumes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from ctgcn.errors import InputError
from ctgcn.evaluation.decision import prior
from ctgcn.evaluation.splits import Split
from ctgcn.methods.base import Dataset, Fitted, Fold, Method, Predictions, Step, code_name
from ctgcn.reporting.console import Console
from ctgcn.study.storage.fits import Fits, Outputs
from ctgcn.training.hardware import devices
from ctgcn.training.identity import identity
from ctgcn.training.runtime import Runtime


@dataclass(frozen=True, eq=False)
class Job:
    """One step of a method in one fold."""

    name: str  # the same for any two jobs that would give the same fit
    step: Step
    fold: Fold
    on: "Job | None"
    first_step: "Job | None"
    batch: str  # the same for jobs that can share one call of `fit`

    @property
    def needs(self) -> list["Job"]:
        return [job for job in (self.on, self.first_step) if job]

    @property
    def depth(self) -> int:
        return 1 + max((job.depth for job in self.needs), default=0)

    def with_needs(self) -> Iterator["Job"]:
        """All that it builds on, in order, and then itself. A shared one comes more than once."""
        for job in self.needs:
            yield from job.with_needs()
        yield self


def make_fold(split: Split, labels: np.ndarray, classes: int, balance: str) -> Fold:
    target = split.target(labels)
    return Fold(split.seed, split.number, target, split.held_out, prior(target, classes, balance))


def _without_batched(value: Any) -> Any:
    if not (isinstance(value, Step) and is_dataclass(value)):
        return value
    kept = (f.name for f in fields(value) if f.compare and not f.metadata.get("batched"))
    return type(value), {name: _without_batched(getattr(value, name)) for name in kept}


def checked(
    method: Any, data: Dataset, given: Any, earlier: Callable[[], Predictions]
) -> Predictions:
    """A method's predictions for one fold, with the features that it passes on."""
    wanted = len(data), len(data.classes)
    scores = np.asarray(getattr(given, "scores", ()), float)
    if scores.shape != wanted or not np.allclose(scores.sum(1), 1, atol=1e-3) or scores.min() < 0:
        raise InputError(
            f"{code_name(method)} must give Predictions whose scores are probabilities of shape "
            f"{wanted}: finite, and summing to 1 for each scan."
        )
    features = earlier().features if given.features is None else np.asarray(given.features)
    return given._replace(scores=scores, features=features)


class Runner:
    """Fits methods to one dataset."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self.outputs: dict[str, Outputs] = {}
        self._states: dict[str, Fitted] = {}  # of first steps that are too cheap to store

    def jobs(self, step: Any, folds: Sequence[Fold]) -> list[Any]:
        """A job for each fold; None for each, if there is no step."""
        if step is None:
            return [None] * len(folds)
        code, batch, found = identity(step), identity(_without_batched(step)), []
        needs = zip(self.jobs(step.on, folds), self.jobs(step.first_step, folds), strict=True)
        for fold, (on, first) in zip(folds, needs, strict=True):
            read = [
                code,
                self.data.inputs_hash,
                len(self.data.classes),
                step.depends_on(self.data, fold),
            ]
            read += [job.name for job in (on, first) if job] + [fold.target] * step.per_fold
            place = f"seed{fold.seed}-fold{fold.number}" if step.per_fold else "all"
            name = f"{place}-{identity(read)[:16]}"
            found.append(Job(name, step, replace(fold, method=step, name=name), on, first, batch))
        return found

    def fold(self, job: Job, fits: Fits) -> Fold:
        """With what the job builds on, and its own `info` once it is done."""

        def earlier() -> Any:
            if job.on:
                return self.outputs[job.on.name].predictions
            return Predictions(np.zeros(0), self.data.inputs)

        def start() -> Fitted:
            name = job.first_step.name if job.first_step else ""
            return self._states[name] if name in self._states else fits.fitted(name)

        info = self.outputs[job.name].info if job.name in self.outputs else {}
        return replace(job.fold, earlier=earlier, start=start, info=info)

    def run(
        self, wanted: Iterable[Job], fits: Fits, runtime: Runtime, console: Console
    ) -> dict[str, Outputs]:
        """Each job's outputs, from `fits` where an earlier attempt got that far."""
        jobs = {job.name: job for last in wanted for job in last.with_needs()}
        stages: dict[tuple[int, str], dict[str, list[Job]]] = defaultdict(lambda: defaultdict(list))
        for job in sorted(jobs.values(), key=lambda job: job.depth):
            if job.name in self.outputs:
                continue
            if stored := fits.outputs(job.name):
                self._note(job, stored, fits)
            else:
                stages[job.depth, job.step.title][job.batch].append(job)
        for (_, title), batches in stages.items():
            with console.tally(title, sum(map(len, batches.values()))) as progress:
                for batch in batches.values():
                    self._fit_batch(batch, fits, replace(runtime, fits=len(batch)), progress)
        return self.outputs

    def _note(self, job: Job, outputs: Outputs, fits: Fits) -> None:
        if isinstance(job.step, Method):
            given = job.step, self.data, outputs.predictions, self.fold(job, fits).earlier
            outputs = outputs._replace(predictions=checked(*given))
        self.outputs[job.name] = outputs

    def _fit_batch(
        self, jobs: Sequence[Job], fits: Fits, runtime: Runtime, progress: Callable[[float], object]
    ) -> None:
        step, reported = jobs[0].step, 0.0

        def report(done: float) -> None:
            nonlocal reported
            reported += done
            progress(done)

        size = devices.count() * step.folds_at_once(self.data, runtime)
        runtime = replace(runtime, progress=report)
        for first in range(0, len(jobs), size):
            group = jobs[first : first + size]
            folds = [self.fold(job, fits) for job in group]
            fitted = list(step.fit(self.data, folds, runtime))
            if len(fitted) != len(folds) or not all(isinstance(one, Fitted) for one in fitted):
                raise InputError(f"{code_name(step)}.fit must give one Fitted for each fold.")
            predicted: Iterable[Any] = [None] * len(folds)
            if isinstance(step, Method):
                predicted = step.predict(self.data, folds, fitted, runtime)
            for job, fit, predictions in zip(group, fitted, predicted, strict=True):
                outputs = Outputs(fit.info, np.asarray(fit.losses), predictions)
                self._note(job, outputs, fits)
                if isinstance(step, Method) or step.is_network:
                    fits.save(job.name, fit.state, outputs, step.is_network)
                else:
                    self._states[job.name] = fit
                runtime.unfinished.forget([job.name])
            report(max(first + len(group) - reported, 0))


def model_folders(kept: Mapping[str, Sequence[Job]]) -> dict[str, str]:
    """For each job that the model keeps, its folder there. `kept` has each method's, by fold."""
    found, taken = dict[str, str](), Counter[str]()
    for job in (job for jobs in kept.values() for last in jobs for job in last.with_needs()):
        if job.step.checkpoint and job.name not in found:
            fold = f"seed{job.fold.seed}-fold{job.fold.number}/" * job.step.per_fold
            taken[place := fold + job.step.checkpoint] += 1
            found[job.name] = place + f"-{taken[place]}" * (taken[place] > 1)
    return found

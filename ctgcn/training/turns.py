"""Takes many fits to their end in short turns, between which they can be saved."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from ctgcn.errors import InputError
from ctgcn.training.journal import Journal
from ctgcn.training.loop import Params, State, require_finite, start
from ctgcn.training.replicas import Batched

Steps = tuple[int, int]


class Fit(NamedTuple):
    name: str  # in the journal
    steps: int
    start: State
    turn: Callable[[State, Steps], Any]  # the item that trains over a range of steps
    weight: float = 1  # its share of the progress


class Watch(NamedTuple):
    """Who follows the fits."""

    journal: Journal
    progress: Callable[[float], object] = float


def take_turns(
    run: Batched, fits: Sequence[Fit], stride: int, watch: Watch, rate_setting: str
) -> list[tuple[State, Any]]:
    """What `run` gave in each fit's last turn: its state, and anything else.

    The fits with most left to do go next, so five folds keep two devices busy to the end. Where
    the turns begin and end does not change a result.
    """
    states = [watch.journal.resume(fit.name, fit.start) for fit in fits]
    watch.progress(
        sum(f.weight * s.step / max(f.steps, 1) for f, s in zip(fits, states, strict=True))
    )
    extras, waiting = [None] * len(fits), list(range(len(fits)))
    try:
        while waiting:
            waiting.sort(key=lambda i: states[i].step - fits[i].steps)
            due = {
                i: (states[i].step, min(states[i].step + stride, fits[i].steps))
                for i in waiting[: run.width]
            }
            results = list(run(fits[i].turn(states[i], steps) for i, steps in due.items()))
            require_finite([(state.losses, state.params) for state, _ in results], rate_setting)
            for (i, (first, last)), result in zip(due.items(), results, strict=True):
                states[i], extras[i] = result
                watch.progress(fits[i].weight * (last - first) / max(fits[i].steps, 1))
                if last == fits[i].steps:
                    waiting.remove(i)
            watch.journal.note({fits[i].name: states[i] for i in due})
    except (InputError, KeyboardInterrupt):
        watch.journal.write()
        raise
    return list(zip(states, extras, strict=True))


class FullBatchTrainer:
    """For networks whose epoch is one step. `run` takes `(task, state, steps)`."""

    def __init__(
        self, run: Batched, initial: Callable[[Any], Params], epochs: int, stride: int
    ) -> None:
        self.run, self.initial, self.epochs, self.stride = run, initial, epochs, max(1, stride)

    def fit(self, tasks: Sequence[Any], names: Sequence[str], watch: Watch) -> list[Any]:
        """What `run` gave beside each fit's last state."""

        def fit(task: Any, name: str) -> Fit:
            first = start(jax.device_get(self.initial(task)), self.epochs)
            return Fit(name, self.epochs, first, lambda state, steps: (task, state, steps))

        fits = list(map(fit, tasks, names))
        return [
            result
            for _, result in take_turns(self.run, fits, self.stride, watch, "gcn_learning_rate")
        ]

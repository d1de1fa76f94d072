"""Trains many fits a few seconds at a time, so that an interrupted run can be resumed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from ctgcn.errors import InputError
from ctgcn.training.hardware import devices
from ctgcn.training.hardware.fold_map import shapes
from ctgcn.training.loop import (
    Problem,
    StepLoss,
    StepRange,
    Task,
    TrainState,
    Variables,
    start_optimizer,
    train_steps,
)
from ctgcn.training.runtime import Runtime

# Optimising a program that runs once takes XLA far longer than running it.
RUN_ONCE = {"compiler_options": {"xla_backend_optimization_level": 0}}


class Fit(NamedTuple):
    """One network to train."""

    name: str  # of its checkpoint
    variables: Variables
    steps: int
    task: Callable[[int], Task]  # for the steps from this one on


class Trained(NamedTuple):
    variables: Variables
    losses: np.ndarray  # of each step


def first_state(problem: Problem, fit: Fit, runtime: Runtime) -> TrainState:
    start = runtime.jit(partial(start_optimizer, problem), **RUN_ONCE)
    task = fit.task(0)._replace(inputs=None)
    return jax.device_get(TrainState(fit.variables, start(task, fit.variables)))


def train(
    problem: Problem,
    fits: Sequence[Fit],
    runtime: Runtime,
    steps_at_once: int,
    shared: Any = None,
    per_device: int = 1,
) -> list[Trained]:
    """Takes each fit to its last step, from its checkpoint if it has one.

    The fits with most left to do go next, so five folds keep two devices busy to the end. How
    the steps are divided does not change a result.
    """
    run = runtime.fold_map(partial(train_steps, problem, steps_at_once), per_device)
    shared, unfinished = run.place(shared), runtime.unfinished
    begun = [unfinished.resume(f.name, (first_state(problem, f, runtime), None)) for f in fits]
    states = [state for state, _ in begun]
    losses = [np.zeros(0, np.float32) if past is None else past for _, past in begun]
    runtime.progress(sum(len(past) / max(f.steps, 1) for f, past in zip(fits, losses, strict=True)))
    try:
        while waiting := [i for i, fit in enumerate(fits) if len(losses[i]) < fit.steps]:
            waiting.sort(key=lambda i: len(losses[i]) - fits[i].steps)
            items = {}
            for i in waiting[: run.width]:
                first = len(losses[i])
                steps = StepRange(first, min(first + steps_at_once, fits[i].steps))
                items[i] = fits[i].task(first), states[i], steps
            due = sorted(items, key=lambda i: shapes(items[i]))
            results = list(run(shared, map(items.get, due)))
            require_finite([(state.variables, each) for state, each in results])
            for i, (state, each) in zip(due, results, strict=True):
                taken = items[i][2].stop - items[i][2].first
                states[i], losses[i] = state, np.append(losses[i], each[:taken])
                runtime.progress(taken / fits[i].steps)
            unfinished.update({fits[i].name: (states[i], losses[i]) for i in due})
    except (InputError, KeyboardInterrupt):
        unfinished.save()
        raise
    return [Trained(state.variables, each) for state, each in zip(states, losses, strict=True)]


def require_finite(values: Any) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise InputError(
            "Training gave a loss or weights that are not finite. Lower the learning rate, in a "
            "new workdir. If a network, loss or graph is your own, look there for a NaN."
        )


@dataclass(frozen=True)
class _GivenLoss:
    loss: Callable[[Any, Any, Array], Array]
    optimizer: optax.GradientTransformation

    def make_optimizer(self, task: Task) -> optax.GradientTransformation:
        return self.optimizer

    def make_loss(self, shared: Any, task: Task, first_step: Array) -> StepLoss:
        def loss(variables: Variables, step: Array) -> tuple[Array, Variables]:
            key = jax.random.fold_in(task.key, step)
            return self.loss(variables["params"], task.inputs, key), {}

        return loss


def fit_many(
    loss: Callable[[Any, Any, Array], Array],
    params: Sequence[Any],
    inputs: Sequence[Any],
    optimizer: optax.GradientTransformation,
    steps: int,
    seed: int = 0,
) -> list[tuple[Any, np.ndarray]]:
    """Minimises one loss for many folds or seeds at once, over all devices, compiled once.

    Args:
        loss: `(params, inputs, key) -> a number`. The random key is new in each step.
        params: each fit's starting parameters.
        inputs: each fit's own arrays, such as its training mask.
        optimizer: any Optax transformation.
        steps: how many steps each fit takes.
        seed: with its place in the list, decides a fit's keys.

    Returns:
        For each fit, its final parameters and the loss in each step.

    Example:
        >>> def loss(w, y, key):
        ...     return (w - y) ** 2
        >>> fits = fit_many(loss, [0.0, 0.0], [1.0, 2.0], optax.sgd(0.5), steps=3)
        >>> [float(w) for w, losses in fits]
        [1.0, 2.0]
    """
    fits = []
    for number, (start, own) in enumerate(zip(params, inputs, strict=True)):
        task = Task(np.asarray(jax.random.fold_in(jax.random.PRNGKey(seed), number)), own)
        fits.append(Fit(str(number), {"params": start}, steps, lambda _, task=task: task))  # type: ignore[misc]
    per_device = 1 if devices.on_cpu() else len(fits)
    trained = train(
        _GivenLoss(loss, optimizer), fits, Runtime(fits=len(fits)), steps, None, per_device
    )
    return [(variables["params"], losses) for variables, losses in trained]

"""The one training loop: Adam over a range of steps, as a pure function."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from ctgcn.errors import InputError

Params = Any
ADAM = optax.scale_by_adam()


class Stage(IntEnum):
    """Keeps the random draws of a fit's stages apart."""

    VENDOR = 0
    DIAGNOSIS = 1
    GRAPH = 2


class State(NamedTuple):
    params: Params
    moments: optax.OptState
    losses: Array  # the mean loss of each epoch


def stage_key(seed: int, fold: int, stage: Stage) -> np.ndarray:
    """A replica's draws follow from its own seed and fold, whatever runs beside it."""
    return np.asarray(jax.random.fold_in(jax.random.fold_in(jax.random.PRNGKey(seed), fold), stage))


def start(params: Params, epochs: int) -> State:
    return State(params, ADAM.init(params), jnp.zeros(epochs))


def train(
    loss: Callable[[Params, Array], Array],
    rate: Callable[[Array], Array | float],
    state: State,
    steps: tuple[Array | int, Array | int],
    steps_per_epoch: Array | int = 1,
) -> State:
    """Takes the steps in `range(*steps)`. `loss` and `rate` are functions of the step number."""

    def update(step: Array, state: State) -> State:
        value, gradient = jax.value_and_grad(loss)(state.params, step)
        direction, moments = ADAM.update(gradient, state.moments)
        params = optax.tree.add_scale(state.params, -rate(step), direction)
        share = value / jnp.float32(steps_per_epoch)
        return State(params, moments, state.losses.at[step // steps_per_epoch].add(share))

    return lax.fori_loop(*steps, update, state)


def require_finite(values: Any, network: str, setting: str) -> None:
    """Stops a study whose training has diverged."""
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise InputError(f"Training the {network} gave a loss that is not finite. Lower {setting}.")

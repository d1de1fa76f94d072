"""The one training loop: Adam over a range of steps, as a pure function."""

from collections.abc import Callable, Mapping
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
    moments: Any
    losses: Any  # the mean loss of each epoch

    @property
    def step(self) -> int:
        return int(self.moments.count)


def stage_key(seed: int, fold: int, stage: Stage) -> np.ndarray:
    """A replica's draws follow from its own seed and fold, whatever runs beside it."""
    return np.asarray(jax.random.fold_in(jax.random.fold_in(jax.random.PRNGKey(seed), fold), stage))


def start(params: Params, epochs: int) -> State:
    """On the host, where states wait between their turns."""
    zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), jax.eval_shape(ADAM.init, params))
    return State(params, zeros, np.zeros(epochs, np.float32))


def train(
    loss: Callable[[Params, Array], tuple[Array, Mapping[str, Any]]],
    rate: Callable[[Array], Array | float],
    state: State,
    steps: tuple[Array | int, Array | int],
    steps_per_epoch: Array | int = 1,
) -> State:
    """Takes the steps in `range(*steps)`. `loss` and `rate` are functions of the step number.

    Beside its value, `loss` gives the entries of `params` that it has itself brought up to date,
    such as batch statistics.
    """

    def update(step: Array, state: State) -> State:
        (value, updated), gradient = jax.value_and_grad(loss, has_aux=True)(state.params, step)
        direction, moments = ADAM.update(gradient, state.moments)
        params = optax.tree.add_scale(state.params, -rate(step), direction) | dict(updated)
        share = value / jnp.float32(steps_per_epoch)
        return State(params, moments, state.losses.at[step // steps_per_epoch].add(share))

    return lax.fori_loop(*steps, update, state)


def require_finite(values: Any, rate_setting: str) -> None:
    """Stops a study whose training has diverged."""
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise InputError(
            f"Training gave a loss that is not finite. Lower --{rate_setting}, in a new workdir."
        )

"""Fits the image network: first to name the vendor, then to diagnose."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import ceil
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from scipy.special import softmax

from ctgcn.config import Config
from ctgcn.models.cnn3d import Cnn3d
from ctgcn.training import loop
from ctgcn.training.loop import Params, State
from ctgcn.training.replicas import Batched

# A few seconds of one core: how much a replica trains before the next has its turn.
TURN_VOXELS = 2**23
ONE_CYCLE = optax.cosine_onecycle_schedule(1000, peak_value=1.0)


class Task(NamedTuple):
    """One replica's stage. Both stages have the same shapes, so they share one compilation."""

    key: Array | np.ndarray
    target: Array | np.ndarray  # each scan's class; -1 for all that this fit must not see
    classes: Array | int  # how many of the head's outputs are in use
    epochs: Array | int


def _log_probabilities(logits: Array, classes: Array | int) -> Array:
    in_use = jnp.arange(logits.shape[-1]) < classes
    return jax.nn.log_softmax(jnp.where(in_use[None], logits, -1e30))


def augment(key: Array, batch: Array) -> Array:
    """Along each axis, mirrors half of the volumes and shifts each by up to a sixteenth."""
    draws = jax.random.uniform(key, (3, 2, len(batch), 1))
    for axis, size in enumerate(batch.shape[1:]):
        mirror, shift = draws[axis]
        reach, index = size // 16, jnp.arange(size)[None]
        index = jnp.where(mirror < 0.5, size - 1 - index, index)
        index += (shift * (2 * reach + 1)).astype(int) - reach
        batch = jax.vmap(partial(jnp.take, axis=axis, mode="clip"))(batch, index)
    return batch


def draw_batch(key: Array, usable: Array, step: Array, size: int) -> tuple[Array, Array]:
    """A step's rows, and which of them count: each usable row counts once in an epoch."""
    count = jnp.maximum(usable.sum(), 1)
    epoch, batch = jnp.divmod(step, -(-count // size))
    lots = jax.random.uniform(jax.random.fold_in(key, epoch), usable.shape)
    places = batch * size + jnp.arange(size)
    return jnp.argsort(jnp.where(usable, lots, 2))[places % count], places < count


def advance(
    network: Cnn3d, config: Config, volumes: Array, turn: tuple[Task, State, tuple[Array, Array]]
) -> State:
    """Trains one replica over a range of steps: cross-entropy, augmentation, one-cycle Adam."""
    task, state, steps = turn
    _, order_key, augment_key = jax.random.split(task.key, 3)
    target = jnp.asarray(task.target)
    per_epoch = jnp.maximum(-(-(target >= 0).sum() // config.batch_size), 1)

    def loss(params: Params, step: Array) -> Array:
        rows, counted = draw_batch(order_key, target >= 0, step, config.batch_size)
        batch = augment(jax.random.fold_in(augment_key, step), volumes[rows])
        logits, _ = network.apply(params, batch)
        chosen = _log_probabilities(logits, task.classes)[jnp.arange(len(rows)), target[rows]]
        return -jnp.where(counted, chosen, 0).mean()

    def rate(step: Array) -> Array:
        done = jnp.float32(step) / jnp.float32(per_epoch * task.epochs)
        return config.learning_rate * ONE_CYCLE(1000 * done)

    return loop.train(loss, rate, state, steps, per_epoch)


def initial(network: Cnn3d, key: Array) -> Params:
    """Random weights, whose shapes depend on neither the input's size nor the method."""
    return network.clone(method="native").init(jax.random.split(key, 3)[0], jnp.zeros((1, 1, 1, 1)))


def embed(network: Cnn3d, size: int, volumes: Array, params: Params) -> tuple[Array, Array]:
    """Every scan's logits and features."""
    count = len(volumes)
    rows = jnp.minimum(jnp.arange(ceil(count / size) * size), count - 1).reshape(-1, size)
    batches = lax.map(lambda batch: network.apply(params, volumes[batch]), rows)
    return jax.tree.map(lambda a: a.reshape(rows.size, -1)[:count], batches)


class CnnTrainer:
    """Keeps a cohort's volumes on the devices, and fits replicas of the network to them."""

    def __init__(self, volumes: np.ndarray, config: Config, outputs: int, replicas: int) -> None:
        self.config, self.voxels = config, volumes[0].size
        network = Cnn3d(config.widths, outputs, config.conv)
        # Optimising the random draws takes XLA forty times as long as running them.
        quickly = {"xla_backend_optimization_level": 0}
        self._init = jax.jit(partial(initial, network), compiler_options=quickly)
        self._advance = Batched(partial(advance, network, config), volumes, replicas)
        forward = partial(embed, network, config.batch_size)
        self._embed = Batched(forward, self._advance.shared, replicas)

    def _start(self, task: Task, body: Params | None) -> State:
        params = self._init(task.key)
        if body is not None:
            params = {"params": body["params"] | {"head": params["params"]["head"]}}
        epochs = max(self.config.epochs, self.config.pretrain_epochs)
        return jax.device_get(jax.jit(loop.start, static_argnums=1)(params, epochs))

    def fit(
        self,
        tasks: Sequence[Task],
        bodies: Sequence[Params | None],
        trained: Callable[[float], object],
    ) -> tuple[list[Params], list[np.ndarray]]:
        """Each replica's weights and epoch losses. `trained` is told of the epochs as they pass.

        A replica starts from its body under a new head, or else at random. Replicas take short
        turns, so that five folds keep two devices busy to the end.
        """
        size, count = self.config.batch_size, len(tasks)
        states = list(map(self._start, tasks, bodies))
        scans = [int((task.target >= 0).sum()) for task in tasks]
        totals = [ceil(n / size) * int(task.epochs) for n, task in zip(scans, tasks, strict=True)]
        turns = ceil(max(totals) * size * self.voxels / TURN_VOXELS)
        for group in self._advance.groups(turns * count, at_most=count):
            due = [divmod(ticket, count) for ticket in group]
            work = [
                (tasks[r], states[r], (totals[r] * t // turns, totals[r] * (t + 1) // turns))
                for t, r in due
            ]
            for (_, r), state in zip(due, self._advance(work), strict=True):
                loop.require_finite(state.losses, "CNN", "learning_rate")
                states[r] = state
            trained(sum(int(tasks[r].epochs) / turns for _, r in due))
        # The loop averages over whole batches, the idle places of the last one included.
        losses = [
            np.asarray(state.losses)[: task.epochs] * ceil(n / size) * size / max(n, 1)
            for state, task, n in zip(states, tasks, scans, strict=True)
        ]
        return [state.params for state in states], losses

    def embed(
        self, params: Sequence[Params], classes: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each replica's class probabilities and features, for every scan."""
        for logits, features in self._embed(params):
            loop.require_finite(logits, "CNN", "learning_rate")
            yield softmax(logits[:, :classes].astype(float), axis=1), features

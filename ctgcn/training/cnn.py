"""Fits the image network: first to name the vendor, then to diagnose."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from math import ceil, prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from jax import Array, lax
from scipy.special import softmax

from ctgcn.config import Config
from ctgcn.models.choice import image_network
from ctgcn.models.conv import fast_convolutions
from ctgcn.models.norm import BatchNorm
from ctgcn.training import devices, loop
from ctgcn.training.augmentation import augment, mirrored_views
from ctgcn.training.feed import Batches, Feed
from ctgcn.training.loop import Params, State
from ctgcn.training.replicas import Batched
from ctgcn.training.turns import Fit, Steps, Watch, take_turns

# How much of the paper's network a replica trains before the next has its turn: a few seconds.
TURN_VOXELS = 2**23
PAPER_WEIGHTS = 1_600_000
ACCELERATOR_TURNS = 128
# A deep 2D network's gigabytes of working memory are paged in anew for each turn.
LEAST_FLAT_STEPS = 8
# Scored at once on a CPU, four images of 224x224 stay in the cache.
SCORED_PIXELS = 4 * 224**2
ONE_CYCLE = optax.cosine_onecycle_schedule(1000, peak_value=1.0)


class Task(NamedTuple):
    """One replica's stage. Both stages have the same shapes, so they share one compilation."""

    key: Any
    target: Any  # each scan's class; -1 for all that this fit must not see
    classes: Any  # how many of the head's outputs are in use
    epochs: Any
    learning_rate: Any


class Turn(NamedTuple):
    task: Task
    state: State
    steps: Steps
    batches: Batches
    counted: Any  # (steps, batch): false where a row only fills an epoch's last batch


def _log_probabilities(logits: Array, classes: Array | int) -> Array:
    in_use = jnp.arange(logits.shape[-1]) < classes
    return jax.nn.log_softmax(jnp.where(in_use[None], logits, -1e30))


@partial(jax.jit, static_argnums=2)
def _lots(key: Array, epoch: int, count: int) -> Array:
    return jax.random.uniform(jax.random.fold_in(jax.random.split(key, 3)[1], epoch), (count,))


def draw_batches(task: Task, steps: range, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each step's rows, and which of them count: each training row counts once in an epoch."""
    usable = np.flatnonzero(task.target >= 0)
    epochs, batch = np.divmod(steps, ceil(len(usable) / size))
    places = batch[:, None] * size + np.arange(size)
    rows = np.empty(places.shape, np.int32)
    for epoch in set(epochs.tolist()):
        lots = np.asarray(_lots(task.key, epoch, len(task.target)))[usable]
        order = usable[np.argsort(lots, kind="stable")]
        rows[epochs == epoch] = order[places[epochs == epoch] % len(usable)]
    return rows, places < len(usable)


def forward(network: nn.Module, config: Config, params: Params, images: Array, **how: Any) -> Any:
    """`network.apply` in the config's precision. Weights and results stay float32."""
    low, images = jax.tree.map(lambda a: a.astype(config.precision), (params["params"], images))
    with fast_convolutions(config.conv):
        result = network.apply(params | {"params": low}, images, **how)
    return jax.tree.map(lambda a: a.astype(jnp.float32), result)


def advance(
    network: nn.Module, config: Config, images: Array | None, turn: Turn
) -> tuple[State, None]:
    """Trains one replica over a range of steps: cross-entropy, augmentation, one-cycle Adam."""
    task, state, steps, batches, counted = turn
    per_epoch = jnp.maximum(-(-(task.target >= 0).sum() // config.batch_size), 1)
    strong = config.augmentation == "strong"

    def loss(params: Params, step: Array) -> tuple[Array, Any]:
        key, at = jax.random.fold_in(jax.random.split(task.key, 3)[2], step), step - steps[0]
        batch = augment(key, batches.take(images, at), config.is_flat, strong)
        how = {"mutable": ["batch_stats"], "rngs": {"dropout": jax.random.fold_in(key, 1)}}
        (logits, _), statistics = forward(network, config, params, batch, train=True, **how)
        label = task.target[batches.rows[at]]
        chosen = _log_probabilities(logits, task.classes)[jnp.arange(len(label)), label]
        return -jnp.where(counted[at], chosen, 0).mean(), statistics

    def rate(step: Array) -> Array:
        done = jnp.float32(step) / jnp.float32(per_epoch * task.epochs)
        return task.learning_rate * ONE_CYCLE(1000 * done)

    return loop.train(loss, rate, state, steps, per_epoch), None


def initial(network: nn.Module, shape: Sequence[int], key: Array) -> Params:
    """Random weights, which do not depend on how convolutions are computed."""
    with fast_convolutions("native"):
        return network.init(jax.random.split(key, 3)[0], jnp.zeros((1, *shape)))


def embed(
    network: nn.Module, config: Config, images: Array | None, item: tuple[Params, Batches]
) -> tuple[Array, Array]:
    """The logits and features of a few batches."""
    params, batches = item

    def one(step: Array) -> Any:
        run, batch = partial(forward, network, config, params), batches.take(images, step)
        if config.mirrors != "on":
            return run(batch)
        return jax.tree.map(
            lambda a: a.mean(0), lax.map(run, mirrored_views(batch, config.is_flat))
        )

    results = lax.map(one, jnp.arange(len(batches.rows)))
    return jax.tree.map(lambda a: a.reshape(batches.rows.size, -1), results)


def _own_statistics(state: State, start: Params) -> Params:
    """Running batch statistics without what a short fit has left of their start."""
    if "batch_stats" not in start or not state.step:
        return state.params
    left = np.float32(BatchNorm.momentum**state.step)

    def own(path: Any, last: np.ndarray, first: np.ndarray) -> np.ndarray:
        return np.maximum(
            (last - left * first) / (1 - left), 0 if path[-1].key == "var" else -np.inf
        )

    statistics = jax.tree.map_with_path(own, state.params["batch_stats"], start["batch_stats"])
    return state.params | {"batch_stats": statistics}


def head_size(params: Params) -> int:
    return len(params["params"]["head"]["bias"])


class CnnTrainer:
    """Fits replicas of the network to one cohort's images, over all devices."""

    def __init__(self, images: np.ndarray, config: Config, outputs: int, replicas: int) -> None:
        network, memory = image_network(config, outputs), devices.memory(config.memory_gb)
        self.config, self.feed = config, Feed(images, memory.device)
        # Optimising the random draws takes XLA forty times as long as running them.
        quickly = {"xla_backend_optimization_level": 0}
        self.initial: Callable[[Any], Params] = jax.jit(
            partial(initial, network, images.shape[1:]), compiler_options=quickly
        )
        side_by_side = config.side_by_side or 1
        self._advance = Batched(
            partial(advance, network, config), self.feed.resident, replicas, side_by_side
        )
        self._embed = Batched(
            partial(embed, network, config), self._advance.shared, replicas, side_by_side
        )

        self._head = jax.jit(lambda key: initial(network, images.shape[1:], key)["params"]["head"])
        self.shapes = shapes = jax.eval_shape(self.initial, np.zeros(2, np.uint32))
        weights = sum(prod(leaf.shape) for leaf in jax.tree.leaves(shapes))
        voxels = TURN_VOXELS * (1 if devices.on_cpu() else ACCELERATOR_TURNS)
        steps = voxels // (config.batch_size * images[0].size * max(1, weights // PAPER_WEIGHTS))
        self.stride = self.feed.steps_at_once(
            min(max(steps, LEAST_FLAT_STEPS * config.is_flat), 512),
            config.batch_size,
            self._advance.width,
        )
        # A waiting replica holds its weights, Adam's two moments, and the same from its start.
        self.live = max(
            self._advance.width, min(memory.host // (8 * 24 * weights), 8 * self._advance.width)
        )

    def start(self, key: Any, body: Params | None) -> Params:
        """Random weights, or `body` under a new head."""
        if body is None:
            return jax.device_get(self.initial(key))
        return body | {"params": body["params"] | {"head": jax.device_get(self._head(key))}}

    def _fit(self, task: Task, name: str, body: Params | None) -> Fit:
        params = self.start(task.key, body)
        size = self.config.batch_size

        def turn(state: State, steps: Steps) -> Turn:
            rows, counted = draw_batches(task, range(steps[0], steps[0] + self.stride), size)
            return Turn(task, state, steps, self.feed.batches(rows), counted)

        steps = ceil((task.target >= 0).sum() / size) * task.epochs
        epochs = max(self.config.epochs, self.config.pretrain_epochs)
        return Fit(name, steps, loop.start(params, epochs), turn, task.epochs)

    def fit(
        self,
        tasks: Sequence[Task],
        names: Sequence[str],
        bodies: Sequence[Params | None],
        watch: Watch,
    ) -> list[tuple[Params, np.ndarray]]:
        """Each replica's weights and epoch losses. It starts from its body under a new head."""
        fits = list(map(self._fit, tasks, names, bodies))
        done = take_turns(self._advance, fits, self.stride, watch, "learning_rate")
        found = []
        for task, fit, (state, _) in zip(tasks, fits, done, strict=True):
            # The loop averages over whole batches, the idle places of the last one included.
            count = (task.target >= 0).sum()
            idle = -count % self.config.batch_size
            found.append(
                (
                    _own_statistics(state, fit.start.params),
                    state.losses[: task.epochs] * (count + idle) / count,
                )
            )
        return found

    def embed(
        self, params: Sequence[Params], classes: int, count: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each replica's class probabilities and features, for every image or the first `count`."""
        count, size = count or len(self.feed.images), self.config.batch_size
        turns = ceil(count / size / (2 * self.stride))
        if self.config.is_flat and devices.on_cpu():
            size = min(size, max(2, SCORED_PIXELS // prod(self.feed.images.shape[1:3])))
        places = np.arange(turns * ceil(count / size / turns) * size, dtype=np.int32)
        rows = np.minimum(places, count - 1).reshape(turns, -1, size)
        results = self._embed((one, self.feed.batches(part)) for one in params for part in rows)
        for _ in params:
            logits, features = (
                np.concatenate(a)[:count] for a in zip(*islice(results, turns), strict=True)
            )
            loop.require_finite(logits, "learning_rate")
            yield softmax(logits[:, :classes].astype(float), axis=1), features

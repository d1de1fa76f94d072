"""Runs one pure function for many replicas (a fold of a seed), as a batched axis over devices."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from joblib import cpu_count

EACH = PartitionSpec("replica")
SHARED = PartitionSpec()


def use_all_cores() -> None:
    """Makes each core a CPU device: a replica per core is faster than all cores on one replica.

    It leaves alone a device count that the user has set, and a JAX that has already started.
    """
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not flagged and jax.config.values["jax_num_cpu_devices"] < 0:
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cpu_count())


class Batched:
    """`f(shared, item)` for many items, a group at a time, compiled once.

    A group holds `per_device` items for each device, side by side under `vmap`.
    """

    def __init__(
        self, f: Callable[[Any, Any], Any], shared: Any, replicas: int, per_device: int = 1
    ) -> None:
        mesh = Mesh(jax.local_devices()[:replicas], ("replica",))
        self.width = mesh.size * max(1, min(per_device, replicas // mesh.size))
        self.shared = jax.device_put(shared, NamedSharding(mesh, SHARED))

        def on_device(shared: Any, items: Any) -> Any:
            one = partial(f, shared)
            # Even over one item, `vmap` would turn a convolution into a slower, grouped one.
            return jax.vmap(one)(items) if self.width > mesh.size else lax.map(one, items)

        self.run = jax.jit(
            jax.shard_map(
                on_device, mesh=mesh, in_specs=(SHARED, EACH), out_specs=EACH, check_vma=False
            )
        )

    def groups(self, count: int, at_most: int) -> Iterator[range]:
        size = min(self.width, at_most)
        return (range(i, min(i + size, count)) for i in range(0, count, size))

    def __call__(self, items: Sequence[Any]) -> Iterator[Any]:
        """The results as NumPy arrays, in order. A short last group is filled with repeats."""
        for group in self.groups(len(items), self.width):
            filled = [items[min(group.start + i, group.stop - 1)] for i in range(self.width)]
            results = jax.device_get(self.run(self.shared, stack(filled)))
            yield from (jax.tree.map(lambda a, i=i: a[i], results) for i in range(len(group)))


def stack(trees: Sequence[Any]) -> Any:
    """One tree with a leading replica axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)

"""Runs one pure function for many replicas (a fold of a seed), as a batched axis over devices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

EACH = PartitionSpec("replica")
SHARED = PartitionSpec()


class Batched:
    """`f(shared, item)` for many items, a group at a time, compiled once.

    A group holds `per_device` items for each device of each host, side by side under `vmap`.
    Every host must make the same calls, and gets all the results.
    """

    def __init__(
        self, f: Callable[[Any, Any], Any], shared: Any, replicas: int, per_device: int = 1
    ) -> None:
        alone = jax.process_count() == 1
        self.mesh = Mesh(jax.devices()[: replicas if alone else None], ("replica",))
        self.width = self.mesh.size * max(1, min(per_device, -(-replicas // self.mesh.size)))
        self.shared = self._place(shared, SHARED)

        def on_device(shared: Any, items: Any) -> Any:
            one = partial(f, shared)
            # Even over one item, `vmap` would turn a convolution into a slower, grouped one.
            return jax.vmap(one)(items) if self.width > self.mesh.size else lax.map(one, items)

        self.run = jax.jit(
            jax.shard_map(
                on_device, mesh=self.mesh, in_specs=(SHARED, EACH), out_specs=EACH, check_vma=False
            ),
            out_shardings=NamedSharding(self.mesh, EACH if alone else SHARED),
        )

    def _place(self, tree: Any, spec: PartitionSpec) -> Any:
        sharding = NamedSharding(self.mesh, spec)

        def place(array: Any) -> jax.Array:
            if isinstance(array, jax.Array) or sharding.is_fully_addressable:
                return jax.device_put(array, sharding)
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        return jax.tree.map(place, tree)

    def __call__(self, items: Iterable[Any]) -> Iterator[Any]:
        """The results as NumPy arrays, in order. A short last group is filled with repeats."""
        waiting = iter(items)
        while group := list(islice(waiting, self.width)):
            filled = stack(group + group[-1:] * (self.width - len(group)))
            results = jax.device_get(self.run(self.shared, self._place(filled, EACH)))
            yield from (jax.tree.map(lambda a, i=i: a[i], results) for i in range(len(group)))


def stack(trees: Sequence[Any]) -> Any:
    """One tree with a leading replica axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)

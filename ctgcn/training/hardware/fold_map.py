"""Runs one pure function for many folds and seeds, as a batched axis over the devices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

EACH = PartitionSpec("fold")
SHARED = PartitionSpec()


class FoldMap:
    """`f(shared, item)` for many items, compiled once for each shape of item.

    Up to `per_device` items run at once on each device of each host, under `vmap`. Every host
    must make the same calls, and gets all the results.
    """

    def __init__(self, f: Callable[[Any, Any], Any], items: int, per_device: int = 1) -> None:
        alone = jax.process_count() == 1
        self.mesh = Mesh(jax.devices()[: items if alone else None], ("fold",))
        self.width = self.mesh.size * max(1, min(per_device, -(-items // self.mesh.size)))

        def on_device(shared: Any, items: Any) -> Any:
            one = partial(f, shared)
            # Even over one item, `vmap` would turn a convolution into a slower, grouped one.
            return jax.vmap(one)(items) if self.width > self.mesh.size else lax.map(one, items)

        self.program = jax.jit(
            jax.shard_map(
                on_device, mesh=self.mesh, in_specs=(SHARED, EACH), out_specs=EACH, check_vma=False
            ),
            out_shardings=NamedSharding(self.mesh, EACH if alone else SHARED),
        )

    def place(self, tree: Any, spec: PartitionSpec = SHARED) -> Any:
        """Puts arrays on the devices. For `shared`, doing so once spares a copy in every call."""
        sharding = NamedSharding(self.mesh, spec)

        def place(array: Any) -> jax.Array:
            if isinstance(array, jax.Array) or sharding.is_fully_addressable:
                return jax.device_put(array, sharding)
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        return jax.tree.map(place, tree)

    def __call__(self, shared: Any, items: Iterable[Any]) -> Iterator[Any]:
        """The results as NumPy arrays, in order. A short group is filled up with repeats."""
        shared = self.place(shared)
        for _, same_shapes in groupby(items, shapes):
            while group := list(islice(same_shapes, self.width)):
                filled = stack(group + group[-1:] * (self.width - len(group)))
                results = jax.device_get(self.program(shared, self.place(filled, EACH)))
                yield from (jax.tree.map(lambda a, i=i: a[i], results) for i in range(len(group)))


def shapes(tree: Any) -> list[tuple[int, ...]]:
    return [np.shape(leaf) for leaf in jax.tree.leaves(tree)]


def stack(trees: Sequence[Any]) -> Any:
    """One tree with a leading axis of folds."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)

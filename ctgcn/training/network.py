"""Any Linen module as an image network: its start, its two modes, and the transfer of weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.core import DenyList
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from ctgcn.errors import InputError, listing
from ctgcn.models.conv import fast_convolutions
from ctgcn.models.conv.plain_pools import with_fast_pooling
from ctgcn.training.fitting import RUN_ONCE
from ctgcn.training.identity import identity
from ctgcn.training.loop import Variables
from ctgcn.training.runtime import Runtime

ANY_KEY = np.zeros(2, np.uint32)
NOT_KEPT = ("intermediates", "perturbations")


def require_shapes(variables: Variables, shapes: Variables, kind: str) -> None:
    given, own = flatten_dict(variables), flatten_dict(shapes)
    if unfit := [p for p in own if p not in given or given[p].shape != own[p].shape]:
        raise InputError(
            f"The {kind} weights are of another network. These are missing or differ in "
            f"shape:{listing('/'.join(path) for path in unfit)}"
        )


@dataclass(frozen=True)
class Network:
    """`build(outputs)` gives a module whose `__call__(x, train)` returns logits and features."""

    build: Callable[[int], nn.Module]
    outputs: int
    shape: tuple[int, ...]  # of one input
    precision: str = "float32"
    convolution: str = "auto"

    def _checked(self, result: Any, batch: int) -> tuple[Array, Array]:
        wanted = (batch, self.outputs)
        if not isinstance(result, tuple | list) or len(result) != 2 or result[0].shape != wanted:
            raise InputError(
                f"A network must return (logits, features), with logits of shape {wanted} here. "
                f"This one returns {jax.tree.map(jnp.shape, result)}."
            )
        return result[0].astype(jnp.float32), result[1].reshape(batch, -1).astype(jnp.float32)

    def _run(self, variables: Variables, images: Array, train: bool, **how: Any) -> Any:
        """In the chosen precision. The stored weights stay float32."""
        low, images = jax.tree.map(
            lambda a: a.astype(self.precision), (variables["params"], images)
        )
        apply = partial(self.build(self.outputs).apply, {**variables, "params": low}, **how)
        with fast_convolutions(self.convolution):
            return with_fast_pooling(lambda x: apply(x, train))(images)

    def apply(self, variables: Variables, images: Array) -> tuple[Array, Array]:
        """Logits and features. In float32 they are the same on any device, to rounding."""
        with jax.default_matmul_precision("highest"):
            return self._checked(self._run(variables, images, False), len(images))

    def train(self, variables: Variables, images: Array, key: Array) -> tuple[Array, Variables]:
        """Logits, and the collections that a training step updates."""
        rngs = {"dropout": key, "params": jax.random.fold_in(key, 1)}  # other streams use the last
        mutable = DenyList(("params", *NOT_KEPT))
        # PyTorch's choice for convolutions on a GPU. A TPU takes three passes in bfloat16.
        with jax.default_matmul_precision("tensorfloat32"):
            result, updated = self._run(variables, images, True, rngs=rngs, mutable=mutable)
        kept = {name: updated[name] for name in variables if name != "params"}
        typed = jax.tree.map(lambda a, b: a.astype(b.dtype), kept, {n: variables[n] for n in kept})
        return self._checked(result, len(images))[0], typed

    def _random(self, key: Array) -> Variables:
        with fast_convolutions("native"):  # the quickest to trace, and the weights are the same
            module, images = self.build(self.outputs), jnp.zeros((1, *self.shape))
            result, variables = module.init_with_output(
                jax.random.split(key, 3)[0], images, True, mutable=DenyList(NOT_KEPT)
            )
        self._checked(result, 1)
        return variables

    def _random_leaves(self, paths: tuple[Any, ...], key: Array) -> list[Array]:
        leaves = flatten_dict(self._random(key))
        return [leaves[path] for path in paths]

    def shapes(self, runtime: Runtime) -> Variables:
        if (name := ("shapes", identity(self))) not in runtime.compiled:
            runtime.compiled[name] = jax.eval_shape(self._random, ANY_KEY)
        return runtime.compiled[name]

    def size(self, runtime: Runtime) -> int:
        """How many weights are trained."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.shapes(runtime)["params"]))

    def start(self, key: np.ndarray, earlier: Variables | None, runtime: Runtime) -> Variables:
        """Random weights; or `earlier` ones under a new head.

        The head is every variable whose shape depends on the number of outputs.
        """
        if earlier is None:
            return jax.device_get(runtime.jit(self._random, **RUN_ONCE)(key))
        own, given = flatten_dict(self.shapes(runtime)), flatten_dict(earlier)
        wider = flatten_dict(replace(self, outputs=self.outputs + 1).shapes(runtime))
        head = tuple(p for p in own if p not in wider or wider[p].shape != own[p].shape)
        body = [path for path in own if path not in head]
        require_shapes(earlier, unflatten_dict({path: own[path] for path in body}), "starting")
        fresh = jax.device_get(runtime.jit(partial(self._random_leaves, head), **RUN_ONCE)(key))
        return unflatten_dict({p: given[p] for p in body} | dict(zip(head, fresh, strict=True)))

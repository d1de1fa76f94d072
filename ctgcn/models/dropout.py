"""Cheap random masks. A small network would spend a third of its time drawing JAX's own."""

import jax.numpy as jnp
from jax import Array


def chance(salt: Array, counter: Array, share: Array | float) -> Array:
    """True for about `share` of the counters, independently for each 32-bit `salt`.

    The mixing is MurmurHash3's last step. A draw depends on its counter, not on its place.
    """
    bits = (counter.astype(jnp.uint32) * jnp.uint32(0x9E3779B9)) ^ salt
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return (bits >> 8).astype(jnp.int32) < jnp.asarray(share * 2**24).astype(jnp.int32)


def factors(salt: Array, row: Array, width: int, rate: Array | float) -> Array:
    """(rows, width) factors: 0, or 1 / (1 - rate)."""
    counter = row[:, None] * width + jnp.arange(width)[None]
    return jnp.where(chance(salt, counter, rate), 0, 1 / (1 - rate))

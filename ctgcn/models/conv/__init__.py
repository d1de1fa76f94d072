"""A drop-in `flax.linen.Conv` that is several times faster on a CPU.

This file has the layers. `dispatch` chooses an algorithm for each call, by platform and shape.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from flax import linen as nn

from ctgcn.models.conv.dispatch import ALGORITHM, convolve

__all__ = ["Conv", "ConvMaxPool", "fast_convolutions"]


class Conv(nn.Conv):
    """`flax.linen.Conv`, with the same arguments, variables and initial values.

        y[p, o] = bias[o] + sum over taps t and channels i of
                  x[strides * p + kernel_dilation * t, i] * kernel[t, i, o]

    where `x` is the padded input. On a CPU the sum is computed by matrix products where that is
    faster, so results equal Flax's to rounding: about 1e-5 of the largest value in float32.
    `fast_convolutions` chooses another algorithm. The gradients are written by hand, so there is
    no forward-mode derivative (`jax.jvp`) on a CPU. A layer that needs one can be left to XLA with
    `conv_general_dilated=jax.lax.conv_general_dilated`.

    Args:
        features: the number of output channels.
        kernel_size: the kernel's length along each spatial axis. As in Flax, a single number
            means a 1D convolution. The other arguments are Flax's too.

    Returns:
        When called on `(*batch, *spatial, channels)`, an array `(*batch, *spatial, features)`
        whose spatial sizes follow from the strides and the padding.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> volumes = jnp.ones((2, 8, 8, 4, 1))
        >>> layer = Conv(16, (3, 3, 3), strides=2)
        >>> layer.apply(layer.init(jax.random.key(0), volumes), volumes).shape
        (2, 4, 4, 2, 16)
    """

    conv_general_dilated: Callable[..., Any] | None = convolve


class ConvMaxPool(nn.Conv):
    """`Conv` and then a max-pool of width and stride 2, which halves each size, rounding up.

    It is faster than the two layers apart, because the unpooled output is never stored whole.
    The arguments and variables are those of `Conv`. Results are rounded as `Conv`'s are.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> images = jnp.ones((2, 8, 5, 1))
        >>> layer = ConvMaxPool(16, (3, 3))
        >>> layer.apply(layer.init(jax.random.key(0), images), images).shape
        (2, 4, 3, 16)
    """

    conv_general_dilated: Callable[..., Any] | None = partial(convolve, pool=True)


def _speed_up(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """A Flax interceptor that lends our convolution to a plain `nn.Conv` for one call."""
    layer = context.module
    if not isinstance(layer, nn.Conv) or layer.conv_general_dilated is not None:
        return call(*args, **kwargs)
    # Modules are frozen, but `init` and `apply` work on copies: the caller's is never touched.
    object.__setattr__(layer, "conv_general_dilated", convolve)
    try:
        return call(*args, **kwargs)
    finally:
        object.__setattr__(layer, "conv_general_dilated", None)


@contextmanager
def fast_convolutions(algorithm: str = "auto") -> Iterator[None]:
    """Within this context every `flax.linen.Conv` is computed as `Conv` is, by `algorithm`.

    It holds for the thread that enters it. A jitted function is traced anew for each algorithm.
    Outside it, `Conv` uses "auto" and Flax's layer is Flax's own. A layer that was given its own
    `conv_general_dilated` keeps it.

    Args:
        algorithm: "native" is XLA's convolution. "matmul" uses matrix products. "auto" takes
            "matmul" on a CPU for the shapes where it is faster, and "native" otherwise.

    Returns:
        A context manager, which also serves as a decorator.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> layer, volumes = nn.Conv(4, (3, 3, 3)), jnp.ones((1, 4, 4, 4, 1))
        >>> variables = layer.init(jax.random.key(0), volumes)
        >>> with fast_convolutions():
        ...     fast = layer.apply(variables, volumes)
        >>> bool(jnp.allclose(fast, layer.apply(variables, volumes), atol=1e-5))
        True
    """
    if algorithm not in ("auto", "native", "matmul"):
        raise ValueError(f"algorithm must be auto, native or matmul, not {algorithm!r}")
    with ALGORITHM(algorithm), nn.intercept_methods(_speed_up):
        yield

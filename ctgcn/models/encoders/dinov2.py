"""DINOv2's vision transformer (Oquab et al. 2024). Layers are named as in its weight files."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from ctgcn.errors import InputError
from ctgcn.models.encoders.images import Encoding, standardised, with_channels

PATCH = 14  # pixels a side
GRID = 37  # the position embeddings are stored for this many patches a side
HEAD_WIDTH = 64
EPSILON = 1e-6
INIT = nn.initializers.normal(0.02)


def bicubic(size: int, to: int) -> Float[np.ndarray, "to size"]:
    """The matrix of PyTorch's bicubic resize along one axis.

    `jax.image.resize` has another cubic (a = -0.5, not -0.75), and does not repeat the edges.
    """
    centres = (np.arange(to)[:, None] + 0.5) * size / to - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d, a = np.abs(taps - centres), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((to, size), np.float32)
    np.add.at(matrix, (np.arange(to)[:, None], taps.clip(0, size - 1)), weights)
    return matrix


def _product(a: Array, b: Array, dtype: DTypeLike | None) -> Array:
    """`a @ b` with its factors rounded to `dtype`. The sums keep the precision of `a`."""
    low = dtype or a.dtype
    return jnp.matmul(a.astype(low), b.astype(low), preferred_element_type=a.dtype)


class _Linear(nn.Module):
    features: int
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", INIT, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return _product(x, kernel, self.dtype) + bias[None]


class _Block(nn.Module):
    """Attention, then a perceptron. The tokens of all `batch` images are rows of one matrix."""

    batch: int
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, x: Float[Array, "tokens width"]) -> Float[Array, "tokens width"]:
        width, linear = x.shape[-1], partial(_Linear, dtype=self.dtype)

        def scaled(y: Array, name: str) -> Array:
            return y * self.param(f"{name}.lambda1", nn.initializers.ones, (width,))[None]

        y = nn.LayerNorm(EPSILON, name="norm1")(x)
        query, key, value = (
            linear(width, name=f"attention.attention.{name}")(y)
            .reshape(self.batch, -1, width // HEAD_WIDTH, HEAD_WIDTH)
            .swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        weights = nn.softmax(_product(query * HEAD_WIDTH**-0.5, key.mT, self.dtype))
        y = _product(weights, value, self.dtype).swapaxes(1, 2).reshape(x.shape)
        x += scaled(linear(width, name="attention.output.dense")(y), "layer_scale1")
        y = linear(4 * width, name="mlp.fc1")(nn.LayerNorm(EPSILON, name="norm2")(x))
        y *= 0.5 + 0.5 * lax.erf(y * 0.5**0.5)  # the exact GELU; JAX's takes the slower erfc
        return x + scaled(linear(width, name="mlp.fc2")(y), "layer_scale2")


class Dinov2(nn.Module):
    """A vision transformer on patches of 14x14 pixels and a class token. Each block is

        x <- x + a * attention(norm(x)),    x <- x + b * mlp(norm(x))

    with learned scales `a` and `b`. The position embeddings are resized to the image's grid of
    patches as Hugging Face's `Dinov2Model` resizes them.

    Args:
        width: the number of features, a multiple of 64: 384 in the small model, 768 in the base.
        depth: the number of blocks.
        dtype: rounds the factors of the blocks' matrix products, and nothing else. `jnp.bfloat16`
            is faster where the processor has it, but moves the pooled features by up to about 0.1.

    Returns:
        When called on grey or RGB images from 0 to 1, whose sides are multiples of 14, an
        `Encoding` of the class token and the patch tokens, after the last normalisation.

    Example:
        >>> import jax
        >>> slices, key = jnp.ones((3, 224, 280)), jax.random.key(0)
        >>> (pooled, patches), _ = jax.eval_shape(Dinov2().init_with_output, key, slices)
        >>> pooled.shape, patches.shape
        ((3, 384), (3, 16, 20, 384))
    """

    width: int = 384
    depth: int = 12
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: Float[ArrayLike, "batch ..."], train: bool = False) -> Encoding:
        images = with_channels(x)
        if any(side % PATCH for side in images.shape[1:3]):
            given = images.shape[1:3]
            near = [max(1, round(side / PATCH)) * PATCH for side in given]
            raise InputError(
                f"DINOv2 needs images whose sides are multiples of {PATCH} pixels, not "
                f"{given[0]}x{given[1]}. Choose a size such as {near[0]}x{near[1]}."
            )
        first, patches = self._embed(standardised(images))
        tokens = jnp.concatenate([first, lax.collapse(patches, 1, 3)], 1)
        h = tokens.reshape(-1, self.width)
        for index in range(self.depth):
            h = _Block(len(images), self.dtype, name=f"encoder.layer.{index}")(h)
        tokens = nn.LayerNorm(EPSILON, name="layernorm")(h).reshape(tokens.shape)
        return Encoding(tokens[:, 0], tokens[:, 1:].reshape(patches.shape))

    def _embed(self, images: Array) -> tuple[Array, Array]:
        """The class token and the patch tokens, with their positions added."""
        batch, rows, columns = len(images), images.shape[1] // PATCH, images.shape[2] // PATCH
        name = "embeddings.patch_embeddings.projection"
        kernel = self.param(f"{name}.kernel", INIT, (PATCH, PATCH, 3, self.width))
        bias = self.param(f"{name}.bias", nn.initializers.zeros, (self.width,))
        class_token = self.param("embeddings.cls_token", INIT, (1, 1, self.width))
        stored = self.param("embeddings.position_embeddings", INIT, (1, 1 + GRID**2, self.width))

        squares = images.reshape(batch, rows, PATCH, columns, PATCH, 3)
        patches = jnp.einsum("nrycxk,yxkw->nrcw", squares, kernel)
        grid = stored[0, 1:].reshape(GRID, GRID, self.width)
        positions = jnp.einsum("ry,cx,yxw->rcw", bicubic(GRID, rows), bicubic(GRID, columns), grid)
        patches += (positions + bias[None, None]).astype(patches.dtype)[None]
        return jnp.broadcast_to(class_token + stored[:, :1], (batch, 1, self.width)), patches

"""Each algorithm against XLA's convolution."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from ctgcn.models.conv import fast_convolutions, im2col
from ctgcn.models.conv.dispatch import convolve
from ctgcn.models.conv.loops import unfused
from ctgcn.models.conv.plain_pools import with_fast_pooling


def conv(x, kernel, stride=1, padding="SAME", groups=1, pool=False, algorithm="auto"):
    steps = (stride,) * (x.ndim - 2) if isinstance(stride, int) else stride
    padding = [(padding, padding)] * len(steps) if isinstance(padding, int) else padding
    with fast_convolutions(algorithm):
        return convolve(x, kernel, steps, padding, pool, feature_group_count=groups)


def reference(x, kernel, stride=1, padding="SAME", groups=1, pool=False):
    rank = x.ndim - 2
    axes = "XYZ"[:rank]
    steps = (stride,) * rank if isinstance(stride, int) else stride
    padding = [(padding, padding)] * rank if isinstance(padding, int) else padding
    layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    y = lax.conv_general_dilated(
        x, kernel, steps, padding, dimension_numbers=layout, feature_group_count=groups
    )
    window = (1, *[2] * rank, 1)
    return lax.reduce_window(y, -jnp.inf, lax.max, window, window, "SAME") if pool else y


def assert_matches(shape, kernel_shape, algorithm="matmul", **options):
    rng = np.random.default_rng(0)
    x, kernel = rng.standard_normal(shape, "f"), rng.standard_normal(kernel_shape, "f")
    out = jax.eval_shape(lambda: reference(x, kernel, **options))
    cotangent = rng.standard_normal(out.shape, "f")

    def value_and_gradients(f, x, kernel):
        y, back = jax.vjp(f, x, kernel)
        return y, *back(cotangent)

    run = jax.jit(value_and_gradients, static_argnums=0)
    ours = run(lambda x, k: conv(x, k, algorithm=algorithm, **options), x, kernel)
    theirs = run(lambda x, k: reference(x, k, **options), x, kernel)
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max())


CASES = {
    "winograd": ((2, 8, 4, 12, 5), (3, 3, 3, 5, 7), {}),
    "winograd, pooled, ragged tiles": ((2, 6, 10, 4, 5), (3, 3, 3, 5, 3), {"pool": True}),
    "winograd, pooled, odd": ((2, 7, 11, 3, 6), (3, 3, 3, 6, 2), {"pool": True}),
    "winograd, in slabs, odd": ((2, 23, 16, 16, 24), (3, 3, 3, 24, 24), {"pool": True}),
    "winograd, in slabs, no pool": ((3, 22, 16, 8, 48), (3, 3, 3, 48, 9), {}),
    "winograd, 1D": ((2, 23, 6), (3, 6, 4), {"pool": True}),
    "winograd, 2D, in chunks": ((4, 48, 40, 5), (3, 3, 5, 2), {"pool": True}),
    "first layer": ((2, 6, 4, 8, 1), (3, 3, 3, 1, 5), {"pool": True}),
    "first layer, 2D, colour, in chunks": ((3, 40, 36, 3), (3, 3, 3, 4), {"pool": True}),
    "first layer, a few planes at a time": ((1, 46, 40, 38, 1), (3, 3, 3, 1, 17), {"pool": True}),
    "one channel, odd": ((2, 5, 4, 3, 1), (3, 3, 3, 1, 4), {"pool": True}),
    "one voxel": ((3, 1, 1, 1, 6), (3, 3, 3, 6, 4), {"pool": True}),
    "stem": ((2, 15, 12, 3), (7, 7, 3, 4), {"stride": 2, "padding": 3}),
    "short patches": ((2, 7, 6, 5, 1), (3, 3, 3, 1, 8), {"stride": (1, 2, 1)}),
    "very many taps": ((1, 9, 8, 8, 2), (8, 8, 8, 2, 3), {"stride": 8}),
    "depthwise": ((2, 9, 8, 6), (3, 3, 1, 12), {"groups": 6, "stride": 2}),
    "grouped": ((1, 5, 6, 4, 8), (3, 2, 1, 4, 6), {"groups": 2, "stride": (1, 2, 3)}),
    "pointwise": ((2, 5, 5, 7), (1, 1, 7, 3), {"padding": "VALID"}),
    "only padding": ((1, 1, 1, 2), (1, 1, 2, 2), {"padding": 1, "stride": 2}),
    "native, strided": (
        (2, 11, 8, 3),
        (4, 3, 3, 5),
        {"stride": (3, 2), "padding": 1, "algorithm": "native"},
    ),
    "native": ((2, 5, 6, 3, 2), (3, 3, 3, 2, 4), {"pool": True, "algorithm": "native"}),
}


@pytest.mark.parametrize(("shape", "kernel", "options"), CASES.values(), ids=CASES)
def test_values_and_gradients_equal_xla(shape, kernel, options):
    assert_matches(shape, kernel, **options)


@settings(max_examples=12)
@given(st.data())
def test_any_geometry_equals_xla(data):
    rank, groups = data.draw(st.integers(2, 3)), data.draw(st.integers(1, 3))

    def each_axis(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * rank))

    assert_matches(
        (2, *each_axis(3, 7), 2 * groups),
        (*each_axis(1, 3), 2, 3 * groups),
        stride=each_axis(1, 3),
        padding=list(zip(each_axis(0, 2), each_axis(0, 2), strict=True)),
        groups=groups,
        pool=data.draw(st.booleans()),
    )


def test_im2col_in_chunks(monkeypatch):
    monkeypatch.setattr(im2col, "CHUNK_FLOATS", 2000)
    monkeypatch.setattr(im2col, "LEAST_ROWS", 1)
    assert_matches((6, 6, 6, 2), (2, 5, 2, 3))


def test_a_tie_in_the_pool_passes_the_gradient_on_once():
    kernel = jnp.zeros((3, 3, 1, 1)).at[1, 1].set(1)
    gradient = jax.grad(lambda x: conv(x, kernel, pool=True).sum())(jnp.ones((1, 2, 2, 1)))
    np.testing.assert_array_equal(gradient.ravel(), [1, 0, 0, 0])


@pytest.mark.parametrize(("channels", "stride"), [(1, 1), (8, 1), (2, 2)])
def test_a_gradient_has_a_gradient(channels, stride):
    rng = np.random.default_rng(0)
    x, kernel = (rng.standard_normal(s, "f") for s in [(1, 4, 8, channels), (3, 3, channels, 2)])

    def second(f):
        first = jax.grad(lambda k: (f(x, k, stride, pool=True) ** 2).sum())
        return jax.jit(jax.grad(lambda k: (first(k) ** 2).sum()))(kernel)

    theirs = second(lambda *a, pool: _pool_by_reshaping(reference(*a)))
    ours = second(partial(conv, algorithm="matmul"))
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def _pool_by_reshaping(y):
    return y.reshape(1, y.shape[1] // 2, 2, y.shape[2] // 2, 2, -1).max((2, 4))


@pytest.mark.parametrize("channels", [1, 8])
def test_a_pooled_convolution_passes_on_a_nan(channels):
    x = jnp.ones((1, 4, 4, channels)).at[0, 3, 3, 0].set(-jnp.nan)
    y = jax.jit(partial(conv, pool=True, algorithm="matmul"))(x, jnp.ones((3, 3, channels, 1)))
    assert np.isnan(y[0, 1, 1, 0])


def test_kernels_can_be_a_batched_axis():
    rng = np.random.default_rng(0)
    x, kernels = rng.standard_normal((1, 4, 8, 5), "f"), rng.standard_normal((2, 3, 3, 5, 2), "f")
    ours, theirs = (
        jax.jit(jax.vmap(jax.grad(lambda k, f=f: (f(x, k, pool=True) ** 2).sum())))(kernels)
        for f in (conv, reference)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-2)


def test_xla_keeps_a_loop_apart_from_its_neighbours():
    """Only speed depends on it, so no other test would notice."""

    def loops(f):
        return (
            jax.jit(lambda x: f(jnp.sin(x)) * 2)
            .lower(np.ones(8))
            .compile()
            .as_text()
            .count(" fusion(")
        )

    def middle(x):
        return jnp.where(x > 0, x, x * x)

    assert (loops(middle), loops(partial(unfused, middle))) == (1, 3)


def test_a_kernel_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="feature dimension"):
        conv(jnp.ones((1, 4, 4, 3)), jnp.ones((3, 3, 2, 2)))


@pytest.mark.parametrize(
    ("widths", "stride", "padding"),
    [((3, 3), 1, 1), ((3, 3), 2, 1), ((5, 2), (2, 3), "VALID"), ((2, 2), 1, [(3, 0), (0, 4)])],
)
def test_depthwise_values_and_gradients_equal_xla(widths, stride, padding):
    assert_matches((2, 10, 7, 6), (*widths, 1, 6), groups=6, stride=stride, padding=padding)


def test_a_strided_pointwise_convolution_equals_xla():
    assert_matches((2, 7, 6, 5), (1, 1, 5, 3), stride=2, padding=0)


POOLS = [
    ((8, 7), (3, 3), (1, 1), [(1, 1)] * 2),
    ((8, 7), (3, 3), (2, 2), [(1, 1)] * 2),
    ((8, 7), (3, 3), (2, 2), "VALID"),
    ((8, 7), (3, 3), (2, 2), [(0, 1), (0, 0)]),
    ((8, 7), (2, 1), (3, 3), "VALID"),
    ((9,), (3,), (2,), "SAME"),
    ((6, 5, 4), (2, 2, 2), (2, 2, 2), "VALID"),
    ((6, 5, 3), (2, 2, 1), (2, 2, 1), "SAME"),
    ((7, 5, 4), (3, 3, 3), (3, 3, 3), "SAME"),
    ((6, 5, 4), (3, 3, 3), (2, 2, 2), [(1, 1)] * 3),
]


@pytest.mark.parametrize(("sizes", "widths", "strides", "padding"), POOLS)
def test_flax_s_pool_is_replaced_by_an_equal_one_even_in_ties(sizes, widths, strides, padding):
    x = np.random.default_rng(0).integers(-5, -1, (2, *sizes, 3)).astype("f")
    plain = partial(nn.max_pool, window_shape=widths, strides=strides, padding=padding)

    def value_and_gradient(pool, x):
        y, back = jax.vjp(pool, x)
        return y, *back(np.random.default_rng(1).random(y.shape, "f"))

    fast, slow = (
        jax.jit(partial(value_and_gradient, f)) for f in (with_fast_pooling(plain), plain)
    )
    assert "reduce_window" in slow.lower(x).as_text()
    assert "reduce_window" not in fast.lower(x).as_text()
    for ours, theirs in zip(fast(x), slow(x), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_pool_over_channels_is_left_to_xla():
    x = jnp.arange(8.0).reshape(1, 2, 4)
    across = with_fast_pooling(
        lambda v: lax.reduce_window(v, -np.inf, lax.max, (1, 1, 2), (1, 1, 2), "VALID")
    )
    np.testing.assert_array_equal(across(x), [[[1, 3], [5, 7]]])

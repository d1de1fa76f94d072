"""Each algorithm against XLA's convolution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from ctgcn.models.conv import fast_convolutions, im2col
from ctgcn.models.conv.dispatch import convolve, max_pool_3x3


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
    "winograd, a sixth at a time": ((1, 16, 15, 16, 48), (3, 3, 3, 48, 3), {"pool": True}),
    "winograd, 2D, in chunks": ((4, 48, 40, 5), (3, 3, 5, 2), {"pool": True}),
    "first layer": ((2, 6, 4, 8, 1), (3, 3, 3, 1, 5), {"pool": True}),
    "first layer, 2D, colour, in chunks": ((3, 40, 36, 3), (3, 3, 3, 4), {"pool": True}),
    "one channel, odd": ((2, 5, 4, 3, 1), (3, 3, 3, 1, 4), {"pool": True}),
    "one voxel": ((3, 1, 1, 1, 6), (3, 3, 3, 6, 4), {"pool": True}),
    "stem": ((2, 15, 12, 3), (7, 7, 3, 4), {"stride": 2, "padding": 3}),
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
    assert_matches((6, 6, 6, 2), (2, 5, 2, 3))


def test_a_tie_in_the_pool_passes_the_gradient_on_once():
    kernel = jnp.zeros((3, 3, 1, 1)).at[1, 1].set(1)
    gradient = jax.grad(lambda x: conv(x, kernel, pool=True).sum())(jnp.ones((1, 2, 2, 1)))
    np.testing.assert_array_equal(gradient.ravel(), [1, 0, 0, 0])


def test_kernels_can_be_a_batched_axis():
    rng = np.random.default_rng(0)
    x, kernels = rng.standard_normal((1, 4, 8, 5), "f"), rng.standard_normal((2, 3, 3, 5, 2), "f")
    ours, theirs = (
        jax.jit(jax.vmap(jax.grad(lambda k, f=f: (f(x, k, pool=True) ** 2).sum())))(kernels)
        for f in (conv, reference)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-2)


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


@pytest.mark.parametrize(("stride", "padding"), [(1, 1), (2, 1), (2, 0), (2, [(0, 1), (0, 0)])])
def test_the_overlapping_pool_equals_xla_s_even_in_ties(stride, padding):
    rng = np.random.default_rng(0)
    x = rng.integers(-5, -1, (2, 8, 7, 3)).astype("f")
    padding = [(padding, padding)] * 2 if isinstance(padding, int) else padding

    def pooled(algorithm):
        with fast_convolutions(algorithm):
            y, back = jax.vjp(lambda v: max_pool_3x3(v, stride, padding), jnp.asarray(x))
        return y, *back(np.random.default_rng(1).random(y.shape, "f"))

    run = jax.jit(pooled, static_argnums=0)
    for ours, theirs in zip(run("matmul"), run("native"), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)

"""`Conv` and `fast_convolutions` against `flax.linen.Conv`."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given, settings
from hypothesis import strategies as st

from ctgcn.models.conv import Conv, ConvMaxPool, fast_convolutions

KEY = jax.random.key(0)
VOLUMES = np.random.default_rng(0).standard_normal((2, 4, 5, 3, 2), "f")
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def value_and_gradients(layer, variables, x):
    y, back = jax.vjp(layer.apply, variables, x)
    return y, back(jnp.cos(jnp.arange(y.size)).reshape(y.shape).astype(y.dtype))


def assert_equals_flax(shape, *args, algorithm="matmul", tolerance=1e-4, **options):
    rng = np.random.default_rng(0)
    x, flax_layer = rng.standard_normal(shape, "f"), nn.Conv(*args, **options)
    variables = jax.tree.map(
        lambda a: rng.standard_normal(a.shape).astype(a.dtype),
        jax.eval_shape(flax_layer.init, KEY, x),
    )
    theirs = quick_jit(partial(value_and_gradients, flax_layer))(variables, x)
    with fast_convolutions(algorithm):
        ours = quick_jit(partial(value_and_gradients, Conv(*args, **options)))(variables, x)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        a, b = (np.asarray(v, complex) for v in (a, b))
        np.testing.assert_allclose(a, b, atol=tolerance * np.abs(b).max(initial=0))


def test_the_arguments_and_initial_values_are_flax_s():
    assert [f.name for f in dataclasses.fields(Conv)] == [
        f.name for f in dataclasses.fields(nn.Conv)
    ]

    def initial(kind):
        layer = partial(kind, 3, (3, 3, 1), bias_init=nn.initializers.normal())
        return quick_jit(nn.Sequential([lambda x: layer()(layer()(x))]).init)(KEY, VOLUMES)

    jax.tree.map(np.testing.assert_array_equal, initial(Conv), initial(nn.Conv))


CASES = {
    "a number is a 1D kernel": ((2, 3, 9, 2), 3, {}),
    "no batch axis": ((5, 4, 3, 2), (3, 3, 3), {"strides": None}),
    "three batch axes": ((2, 1, 2, 5, 4, 2), [3, 2], {}),
    "causal": ((2, 9, 2), 3, {"padding": "CAUSAL", "kernel_dilation": 2}),
    "circular": ((2, 5, 6, 2), (3, 2), {"padding": "CIRCULAR", "strides": 2}),
    "reflect": ((2, 5, 6, 2), (3, 3), {"padding": "REFLECT"}),
    "same, lower": ((2, 6, 6, 2), (2, 3), {"padding": "SAME_LOWER", "strides": 2}),
    "mixed padding": ((2, 5, 6, 2), (3, 3), {"padding": [2, (0, 1)]}),
    "every tap in the padding": ((1, 1, 2), 1, {"padding": 1, "strides": 3}),
    "input dilation": ((2, 4, 3, 2), (3, 3), {"padding": 1, "input_dilation": 2}),
    "dilated depthwise": ((2, 7, 6, 4), (3, 3), {"kernel_dilation": 2, "feature_group_count": 4}),
    "mask": ((2, 5, 2), 3, {"mask": np.tril(np.ones((3, 2, 4), "f")), "use_bias": False}),
    "bfloat16": ((2, 4, 4, 4, 6), (3, 3, 3), {"dtype": jnp.bfloat16, "tolerance": 0.03}),
    "complex": ((2, 5, 2), 3, {"param_dtype": jnp.complex64}),
    "precision": ((2, 5, 4, 2), (3, 3), {"precision": "highest"}),
    "empty batch": ((0, 5, 4, 2), (3, 3), {}),
    "a transformer's patches": ((2, 16, 8, 8, 1), (8, 8, 8), {"strides": 8}),
    "4D": ((1, 3, 3, 3, 3, 2), (2, 2, 2, 2), {}),
}


@pytest.mark.parametrize(("shape", "kernel_size", "options"), CASES.values(), ids=CASES)
def test_values_and_gradients_are_flax_s(shape, kernel_size, options):
    assert_equals_flax(shape, 4, kernel_size, **options)


def test_negative_padding_crops():
    """Flax's layer is no reference here: on a CPU it reads past the end of this input."""
    x = np.random.default_rng(0).standard_normal((2, 7, 6, 2), "f")
    layer = Conv(4, (3, 3), padding=[(-1, 1), (0, -2)])
    variables = layer.init(KEY, x)
    expected = nn.Conv(4, (3, 3), padding=[(0, 1), (0, 0)]).apply(variables, x[:, 1:, :-2])
    np.testing.assert_allclose(layer.apply(variables, x), expected, atol=1e-5)
    # What lies past the end may happen to be zeros, so XLA must never see the negative numbers.
    assert "-2" not in str(jax.make_jaxpr(layer.apply)(variables, x)).partition("conv_general")[2]


@settings(max_examples=12)
@given(st.data())
def test_any_geometry_is_flax_s(data):
    rank, groups = data.draw(st.integers(1, 3)), data.draw(st.sampled_from([1, 2, 4]))

    def each_axis(values):
        return data.draw(st.tuples(*[values] * rank))

    pairs = each_axis(st.tuples(st.integers(0, 4), st.integers(0, 4)))
    assert_equals_flax(
        (2, *each_axis(st.integers(1, 8)), 4),
        4,
        each_axis(st.integers(1, 3)),
        each_axis(st.integers(1, 3)),
        data.draw(st.sampled_from([pairs, "SAME", "VALID"])),
        kernel_dilation=each_axis(st.integers(1, 3)),
        feature_group_count=groups,
        algorithm=data.draw(st.sampled_from(["auto", "native", "matmul"])),
    )


@pytest.mark.parametrize("shape", [(2, 7, 2), (5, 6, 1), (1, 4, 5, 3, 2)])
def test_the_fused_pool_is_flax_s_two_layers(shape):
    rank = {7: 1, 6: 2, 4: 3}[shape[1]]
    x, args = np.random.default_rng(0).standard_normal(shape, "f"), (3, (3,) * rank)
    variables = nn.Conv(*args, bias_init=nn.initializers.normal(1)).init(KEY, x)
    expected = nn.max_pool(nn.Conv(*args).apply(variables, x), (2,) * rank, (2,) * rank, "SAME")
    pooled = quick_jit(ConvMaxPool(*args).apply)(variables, x)
    np.testing.assert_allclose(pooled, expected, atol=1e-5)


def uses_xla(f, *args):
    return "stablehlo.convolution" in jax.jit(f).lower(*args).as_text()


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _=None):
        return nn.Conv(2, (3, 3, 3))(x), None


class InSetup(nn.Module):
    def setup(self):
        self.layer = nn.Conv(2, (3, 3, 3))

    def __call__(self, x):
        return self.layer(self.layer(x))


class Subclass(nn.Conv):
    def __call__(self, x):
        return nn.relu(super().__call__(x))


OWN_WEIGHTS = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}}
NETWORKS = {
    "compact": Block(),
    "setup": InSetup(),
    "sequential": nn.Sequential([nn.Conv(2, (3, 3, 3)), nn.relu]),
    "subclass": Subclass(2, (3, 3, 3)),
    "remat": nn.remat(Block)(),
    "remat of the layer": nn.remat(nn.Conv)(2, (3, 3, 3)),
    "jit": nn.jit(Block)(),
    "jit of the layer": nn.jit(nn.Conv)(2, (3, 3, 3)),
    "scan": nn.scan(Block, length=2, **OWN_WEIGHTS)(),
    "vmap": nn.vmap(Block, **OWN_WEIGHTS)(),
}


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_a_plain_flax_network_gets_the_fast_path_inside_the_context_only(network):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, KEY, VOLUMES)
    variables = jax.tree.map(lambda a: rng.standard_normal(a.shape, "f"), shapes)
    gradient = jax.grad(lambda v: (jax.tree.leaves(network.apply(v, VOLUMES))[0] ** 2).sum())
    expected = quick_jit(gradient)(variables)
    with fast_convolutions():
        assert not uses_xla(gradient, variables)
        fast = quick_jit(gradient)(variables)
    assert uses_xla(gradient, variables)
    for a, b in zip(jax.tree.leaves(fast), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max())


def test_the_innermost_algorithm_holds_in_its_own_thread_even_for_a_jitted_function():
    run = jax.jit(Conv(2, (3, 3, 3)).init_with_output)
    check = partial(uses_xla, run, KEY, VOLUMES)
    assert not check()
    with fast_convolutions("native"), ThreadPoolExecutor(1) as pool:
        assert check()
        assert not pool.submit(check).result()
        with fast_convolutions("matmul"):
            assert not check()
        assert check()
    assert not check()


@pytest.mark.parametrize("kind", [Conv, nn.Conv])
def test_a_layer_given_xla_s_convolution_keeps_it_and_has_forward_derivatives(kind):
    layer = kind(2, (3, 3, 3), use_bias=False, conv_general_dilated=jax.lax.conv_general_dilated)
    with fast_convolutions():
        run = partial(layer.apply, {"params": {"kernel": np.ones((3, 3, 3, 2, 2), "f")}})
        assert uses_xla(run, VOLUMES)
        np.testing.assert_allclose(*jax.jvp(run, [VOLUMES], [VOLUMES]))


def test_an_unknown_algorithm_is_refused():
    with pytest.raises(ValueError, match="auto, native or matmul"), fast_convolutions("fft"):
        pass

import zlib
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax.traverse_util import flatten_dict
from jaxtyping import TypeCheckError

from ctgcn.models.backbones import BACKBONES, Backbone
from ctgcn.models.cnn3d import Cnn3d
from ctgcn.models.conv import fast_convolutions
from ctgcn.models.norm import BatchNorm
from ctgcn.models.residual3d import PeNet, ResNet18

KEY = jax.random.key(0)
NETWORKS = {
    "cnn3d": Cnn3d((4, 8), 2),
    "compact3d": Cnn3d((4, 8), 2, compact=True),
    "resnet18": ResNet18(2),
    "penet": PeNet(2),
} | {kind: Backbone(kind, 2) for kind in BACKBONES}
# A checksum of the variables' names and shapes in checkpoints of format 3.
STORED = {
    "cnn3d": 1595466204,
    "compact3d": 237875537,
    "resnet18": 3217034215,
    "penet": 888016177,
    "light2": 2668638063,
    "light4": 2643334556,
    "resnet50": 346356003,
    "googlenet": 657232949,
    "vgg16": 1224245149,
    "vgg19": 3052623300,
    "densenet121": 830249865,
    "mobilenet_v2": 55493921,
    "inception_v3": 2657737334,
}


@pytest.mark.parametrize("name", STORED)
def test_the_variables_are_those_of_stored_checkpoints(name):
    x = jnp.zeros((1, 75, 75, 1) if name in BACKBONES else (1, 8, 8, 4))
    with fast_convolutions("native"):
        variables = flatten_dict(jax.eval_shape(NETWORKS[name].init, KEY, x), sep="/")
    listed = sorted((path, leaf.shape) for path, leaf in variables.items())
    assert zlib.crc32(str(listed).encode()) == STORED[name]


@pytest.mark.parametrize("name", ["cnn3d", "resnet18", "penet", "light2"])
def test_the_tests_check_annotated_shapes(name):
    with pytest.raises(TypeCheckError, match="batch"):
        jax.eval_shape(NETWORKS[name].init, KEY, jnp.zeros((8, 8, 4)))


@pytest.mark.parametrize("train", [False, True])
def test_batch_norm_is_flax_s_but_for_an_unbiased_running_variance(train):
    rng = np.random.default_rng(0)
    x, flax_norm = 2 + rng.standard_normal((2, 3, 4), "f"), nn.BatchNorm(not train, momentum=0.9)
    start = jax.tree.map(lambda a: 1 + rng.random(a.shape, "f"), flax_norm.init(KEY, x))
    y, state = BatchNorm().apply(start, x, train, mutable="batch_stats")
    expected, flax_state = flax_norm.apply(start, x, mutable="batch_stats")
    np.testing.assert_allclose(y, expected, atol=1e-4)
    before, ours, theirs = (v["batch_stats"] for v in (start, state, flax_state))
    np.testing.assert_allclose(ours["mean"], theirs["mean"], rtol=1e-5)
    variance = 0.9 * before["var"] + 0.1 * x.var((0, 1), ddof=1) if train else before["var"]
    np.testing.assert_allclose(ours["var"], variance, rtol=1e-5)


@pytest.mark.parametrize("shape", [(64, 64, 32), (50, 50, 20), (96, 96, 80)])
def test_the_network_has_150_features_and_the_published_size(shape):
    network = Cnn3d((30, 60, 90, 120, 150, 150), 2)
    (_, features), params = jax.eval_shape(
        network.init_with_output, jax.random.PRNGKey(0), jnp.zeros((1, *shape))
    )
    assert features.shape == (1, 150)
    assert round(sum(leaf.size for leaf in jax.tree.leaves(params)) / 1e6, 1) == 1.6


def test_the_residual_networks_have_their_published_sizes():
    """By hand from the layer tables, for one input channel and two classes."""
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    blocks = [27 * (a + b) * b + 4 * b + (a != b) * (a + 2) * b for a, b in pairwise(widths)]
    resnet = 345 * 64 + sum(blocks) + 2 * 513
    widths = (64, *[256] * 3, *[512] * 4, *[1024] * 6, *[2048] * 3)
    blocks = [
        (a + b + 4 + 27 * b // 64) * b // 2
        + 2 * b
        + b * b // 8
        + b // 16
        + b
        + (a != b) * (a + 2) * b
        for a, b in pairwise(widths)
    ]
    penet = 345 * 64 + sum(blocks) + 2 * 2049
    for network, expected in ((ResNet18(2), resnet), (PeNet(2), penet)):
        params = jax.eval_shape(network.init, KEY, jnp.zeros((1, 8, 8, 4)))["params"]
        assert sum(leaf.size for leaf in jax.tree.leaves(params)) == expected

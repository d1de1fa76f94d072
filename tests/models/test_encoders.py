"""The encoders on random weights, against the same networks written with PyTorch's functions."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from ctgcn.errors import InputError
from ctgcn.models.backbones import Backbone
from ctgcn.models.backbones.weights import from_torch
from ctgcn.models.encoders import ENCODERS, Dinov2, Pretrained, encode
from ctgcn.models.encoders.dinov2 import bicubic
from ctgcn.training.pretrained import load_encoder, load_pretrained

torch = pytest.importorskip("torch")
F = torch.nn.functional
KEY, WIDTH, DEPTH = jax.random.key(0), 128, 2
TINY = Dinov2(WIDTH, DEPTH)


def images(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


class Weights(dict):
    """A state dict that draws each tensor when a reference network first asks for it."""

    def __call__(self, name, *shape, centre=0.0, spread=0.1):
        if name not in self:
            rng = np.random.default_rng(len(self))
            self[name] = np.float32(centre + spread * rng.standard_normal(shape, "f"))
        return torch.from_numpy(self[name])

    def affine(self, name, width):
        return self(f"{name}.weight", width, centre=1), self(f"{name}.bias", width)


def standardised(x):
    x = torch.tensor(x).reshape(*x.shape[:3], -1)
    x = (x - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return x.permute(0, 3, 1, 2)


def torch_dinov2(w, x):
    def linear(h, name, width):
        return F.linear(h, w(f"{name}.weight", width, h.shape[-1]), w(f"{name}.bias", width))

    def norm(h, name):
        return F.layer_norm(h, [WIDTH], *w.affine(name, WIDTH), 1e-6)

    w("embeddings.mask_token", 1, WIDTH)
    name = "embeddings.patch_embeddings.projection"
    h = F.conv2d(
        standardised(x), w(f"{name}.weight", WIDTH, 3, 14, 14), w(f"{name}.bias", WIDTH), 14
    )
    stored, grid = w("embeddings.position_embeddings", 1, 1370, WIDTH, spread=1), h.shape[2:]
    h += F.interpolate(stored[:, 1:].mT.unflatten(2, (37, 37)), grid, mode="bicubic")
    first = w("embeddings.cls_token", 1, 1, WIDTH) + stored[:, :1]
    h = torch.cat([first.expand(len(x), -1, -1), h.flatten(2).mT], 1)
    for name in (f"encoder.layer.{index}" for index in range(DEPTH)):
        y = norm(h, f"{name}.norm1")
        parts = [
            linear(y, f"{name}.attention.attention.{p}", WIDTH) for p in ("query", "key", "value")
        ]
        y = F.scaled_dot_product_attention(
            *(p.unflatten(2, (2, 64)).transpose(1, 2) for p in parts)
        )
        y = linear(y.transpose(1, 2).flatten(2), f"{name}.attention.output.dense", WIDTH)
        h = h + y * w(f"{name}.layer_scale1.lambda1", WIDTH, centre=2)
        y = F.gelu(linear(norm(h, f"{name}.norm2"), f"{name}.mlp.fc1", 4 * WIDTH))
        y = linear(y, f"{name}.mlp.fc2", WIDTH)
        h = h + y * w(f"{name}.layer_scale2.lambda1", WIDTH, centre=1)
    h = norm(h, "layernorm")
    return h[:, 0].numpy(), h[:, 1:].unflatten(1, grid).numpy()


def torch_resnet18(w, x):
    def unit(h, conv, norm, width, size, stride):
        spread = (h.shape[1] * size**2) ** -0.5
        kernel = w(f"{conv}.weight", width, h.shape[1], size, size, spread=spread)
        mean, var = w(f"{norm}.running_mean", width), w(f"{norm}.running_var", width, centre=1)
        h = F.conv2d(h, kernel, None, stride, size // 2)
        return F.batch_norm(h, mean, var, *w.affine(norm, width))

    w("fc.weight", 1000, 512), w("fc.bias", 1000), w("bn1.num_batches_tracked", 1)
    h = F.max_pool2d(unit(standardised(x), "conv1", "bn1", 64, 7, 2).relu(), 3, 2, 1)
    for stage, (before, width) in enumerate(pairwise((64, 64, 128, 256, 512)), 1):
        for name, stride in ((f"layer{stage}.0", 1 + (before != width)), (f"layer{stage}.1", 1)):
            y = unit(h, f"{name}.conv1", f"{name}.bn1", width, 3, stride).relu()
            y = unit(y, f"{name}.conv2", f"{name}.bn2", width, 3, 1)
            if stride == 2:
                h = unit(h, f"{name}.downsample.0", f"{name}.downsample.1", width, 1, 2)
            h = (h + y).relu()
    return h.mean((2, 3)).numpy(), h.permute(0, 2, 3, 1).numpy()


REFERENCES = {"dinov2_small": torch_dinov2, "resnet18_2d": torch_resnet18}


@pytest.fixture
def stored(monkeypatch, tmp_path):
    """Gives a reference's features of some images, and a file of its weights."""
    monkeypatch.setitem(ENCODERS, "dinov2_small", Pretrained(TINY, "none"))

    def stored(name, x):
        weights, file = Weights(), tmp_path / "weights.safetensors"
        expected = REFERENCES[name](weights, x)
        save_file(dict(weights), file)
        return expected, str(file)

    return stored


def assert_close(ours, theirs, tolerance=2e-5):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("dinov2_small", (6, 28, 42)),  # a batch and a half
        ("dinov2_small", (1, 560, 14, 3)),
        ("resnet18_2d", (5, 70, 33, 1)),
    ],
)
def test_weights_from_a_file_give_pytorch_s_features(name, shape, stored):
    expected, file = stored(name, images(*shape))
    for ours, theirs in zip(
        encode(*load_encoder(name, file), images(*shape)), expected, strict=True
    ):
        assert_close(ours, theirs)


@pytest.mark.parametrize("size", [1, 16, 37, 50])
def test_positions_are_resized_as_by_pytorch(size):
    identity = torch.eye(37)[None, None]
    expected = F.interpolate(identity, (size, 37), mode="bicubic")[0, 0]
    np.testing.assert_allclose(bicubic(37, size), expected, atol=1e-5)


@pytest.mark.parametrize("name", REFERENCES)
def test_a_backbone_is_the_encoder_under_a_head(name, stored):
    x, network = images(2, 28, 42, 1), Backbone(name, 3)
    (pooled, patches), file = stored(name, x)
    variables = load_pretrained(name, file, jax.eval_shape(network.init, KEY, x))
    variables["params"]["head"] = jax.tree.map(
        lambda a: np.ones(a.shape, "f"), variables["params"]["head"]
    )
    logits, features = jax.jit(network.apply)(variables, x)
    expected = np.hstack([pooled, patches.mean((1, 2))]) if "dino" in name else pooled
    assert_close(features, expected)
    assert_close(logits[:, 0], expected.sum(1) + 1, 1e-4)


def test_only_training_changes_resnet_s_batch_statistics():
    network, x = Backbone("resnet18_2d", 2), images(2, 8, 8, 1)
    shapes = jax.eval_shape(network.init, KEY, x)
    zeros = jax.tree.map(lambda a: np.zeros(a.shape, "f"), shapes)
    zeros["batch_stats"]["bn1"]["var"] += 1
    for train, expected in ((False, 1), (True, 0.9)):

        def variance(variables, train=train):
            _, state = network.apply(variables, x, train, mutable="batch_stats")
            return state["batch_stats"]["bn1"]["var"]

        np.testing.assert_allclose(jax.jit(variance)(zeros), expected)


def test_bfloat16_rounds_the_products_and_gives_float32():
    x, weights = images(2, 28, 28), Weights()
    expected, _ = torch_dinov2(weights, x)
    variables = from_torch(weights, jax.eval_shape(TINY.init, KEY, x))
    pooled = encode(TINY.clone(dtype=jnp.bfloat16), variables, x).pooled
    assert pooled.dtype == np.float32
    assert 1e-4 < np.abs(pooled - expected).max() < 0.1


@pytest.mark.parametrize(
    ("name", "count"),
    # As transformers and timm count them, less the mask token and the classifier.
    [
        ("dinov2_small", 22_056_576 - 384),
        ("dinov2_base", 86_580_480 - 768),
        ("resnet18_2d", 11_689_512 - 513_000),
    ],
)
def test_the_encoders_have_their_published_sizes(name, count):
    params = jax.eval_shape(ENCODERS[name].network.init, KEY, images(1, 14, 14))["params"]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == count


def test_no_images_give_no_features():
    x = images(0, 14, 28)
    pooled, patches = encode.eval_shape(TINY, jax.eval_shape(TINY.init, KEY, images(1, 14, 14)), x)
    assert (pooled.shape, patches.shape) == ((0, WIDTH), (0, 1, 2, WIDTH))


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (images(1, 256, 224), InputError, "multiples of 14 .* 256x224.* 252x224"),
        (images(28, 28), ValueError, r"\(batch, height, width\)"),
        (images(1, 3, 28, 28), ValueError, "1 or 3"),
        (np.zeros((1, 28, 28), np.uint8), ValueError, "floats from 0 to 1"),
    ],
)
def test_unfit_images_are_refused(x, error, message):
    with pytest.raises(error, match=message):
        encode(TINY, {}, x)


def test_another_network_s_weights_and_an_unknown_name_are_refused(stored):
    _, file = stored("dinov2_small", images(1, 14, 14))
    with pytest.raises(InputError, match="do not fit resnet18_2d"):
        load_encoder("resnet18_2d", file)
    with pytest.raises(InputError, match="Choose from dinov2_small"):
        load_encoder("dinov3")

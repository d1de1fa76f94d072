import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import save_file

from ctgcn.errors import InputError
from ctgcn.models.backbones import BACKBONES, Backbone
from ctgcn.models.backbones.weights import from_torch
from ctgcn.training import checkpoints
from ctgcn.training.pretrained import load_pretrained, weights_file

KEY = jax.random.PRNGKey(0)
QUICK_COMPILE = {"xla_backend_optimization_level": 0}


def images(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def shapes(name, outputs, x):
    return jax.eval_shape(Backbone(name, outputs).init, KEY, x)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def build(torch):
    """The PyTorch network, with every weight telling in its output."""
    pytest.importorskip("timm")
    pytest.importorskip("torchvision")
    from experiments.benchmark import torch_backbones

    def build(name, channels=1):
        torch.manual_seed(0)
        peer = torch_backbones.build(name, 3, channels).eval()
        for layer in peer.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.weight.data.normal_(0, (2 / layer.weight[0].numel()) ** 0.5)
            elif isinstance(layer, torch.nn.BatchNorm2d):
                layer.weight.data.uniform_(0.7, 1.1)
                layer.running_var.uniform_(0.8, 1.2)
                layer.bias.data.normal_(0, 0.1)
                layer.running_mean.normal_(0, 0.1)
        return peer

    return build


def tensors(peer):
    return {name: tensor.numpy() for name, tensor in peer.tensors().items()}


def assert_close(ours, theirs, tolerance=1e-4):
    theirs = theirs.detach().numpy()
    np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())


SIZES = {
    "light2": (21, 50, 1),
    "light4": (40, 80, 3),
    "resnet50": (33, 40, 1),
    "googlenet": (15, 50, 3),
    "vgg19": (32, 71, 1),
    "densenet121": (29, 38, 3),
    "mobilenet_v2": (33, 40, 3),
    "inception_v3": (75, 92, 1),
}


@pytest.mark.parametrize("name", SIZES)
def test_weights_from_a_file_give_pytorch_s_outputs(name, torch, build, tmp_path):
    x, file = images(2, *SIZES[name]), tmp_path / "weights.safetensors"
    peer = build(name, x.shape[-1])
    save_file(tensors(peer), file)
    variables = load_pretrained(name, str(file), shapes(name, 3, x))
    file.unlink()  # VGG's is half a gigabyte
    ours = jax.jit(Backbone(name, 3).apply, compiler_options=QUICK_COMPILE)(variables, x)
    with torch.no_grad():
        for a, b in zip(ours, peer(torch.tensor(x)), strict=True):
            assert_close(a, b)


@pytest.mark.parametrize("name", ["vgg16", "googlenet", "inception_v3"])
def test_published_layouts_fit_with_their_heads_and_auxiliary_classifiers(name, torch, monkeypatch):
    timm, models = pytest.importorskip("timm"), pytest.importorskip("torchvision.models")
    with torch.device("meta"):
        original = (
            timm.create_model(name)
            if name == "vgg16"
            else models.get_model(name, init_weights=False)
        )
    stored = {k: np.broadcast_to(np.float32(1), v.shape) for k, v in original.state_dict().items()}
    monkeypatch.setattr(np, "ascontiguousarray", np.asarray)  # spares half a gigabyte
    variables = from_torch(stored, shapes(name, 1000, images(1, 75, 75, 1)))
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(variables))


def test_training_follows_pytorch(torch, build):
    x, peer, network = images(4, 20, 24, 1), build("light2").train(), Backbone("light2", 3)
    variables = jax.tree.map(np.array, from_torch(tensors(peer), shapes("light2", 3, x)))

    def loss(params):
        (logits, _), state = network.apply(
            variables | {"params": params}, x, True, mutable=["batch_stats"]
        )
        return (logits**2).sum(), state["batch_stats"]

    gradient, statistics = jax.jit(jax.grad(loss, has_aux=True))(variables["params"])
    (peer(torch.tensor(x))[0] ** 2).sum().backward()
    assert_close(gradient["convs.0"]["kernel"], peer.trunk.convs[0].weight.grad.permute(2, 3, 1, 0))
    assert_close(statistics["norms.1"]["mean"], peer.trunk.norms[1].running_mean)
    assert_close(statistics["norms.1"]["var"], peer.trunk.norms[1].running_var)


@pytest.mark.parametrize("name", ["light4", "vgg16", "inception_v3"])
def test_an_image_below_the_minimum_is_refused(name):
    with pytest.raises(InputError, match="at least"):
        shapes(name, 2, images(1, 300, BACKBONES[name].min_side - 1, 1))


def test_an_unknown_backbone_is_refused():
    with pytest.raises(InputError, match="Choose from light2"):
        shapes("alexnet", 2, images(1, 8, 8, 1))


@pytest.fixture
def light():
    """Variables of light2, and the same shapes as PyTorch would store them."""
    given = jax.tree.map(
        lambda a: np.zeros(a.shape, a.dtype), shapes("light2", 2, images(1, 8, 8, 1))
    )
    leaves = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
    stored = {
        f"{layer}.{leaves.get(leaf, leaf)}": np.ones(value.shape[::-1], np.float16)
        for (_, layer, leaf), value in flatten_dict(given).items()
    }
    return given, stored


def test_a_head_of_another_shape_stays_as_given(light, tmp_path):
    given, stored = light
    stored |= {"head.weight": np.ones((1000, 64)), "head.bias": np.ones(1000)}
    checkpoints.save(tmp_path / "saved", from_torch(stored, given))
    for (_, layer, _), value in flatten_dict(checkpoints.restore(tmp_path / "saved")).items():
        assert value.dtype == np.float32
        assert (value == (layer != "head")).all()


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("norms.0.running_var", None, "is missing"),
        ("convs.2.weight", np.ones(3), "is surplus"),
        ("convs.0.weight", np.ones((16, 3, 3, 3)), "has the wrong shape"),
        ("hidden.0.bias", np.full(64, np.nan), "has values that are not finite"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(light, tmp_path, name, tensor, message):
    given, stored = light
    file = tmp_path / "weights.safetensors"
    save_file({k: v for k, v in (stored | {name: tensor}).items() if v is not None}, file)
    with pytest.raises(InputError, match=f"do not fit light2:\n  {name} {message}"):
        load_pretrained("light2", str(file), given)


def test_weights_that_cannot_be_had_are_an_error(light, tmp_path):
    (tmp_path / "cut.safetensors").write_bytes(b"\x40" + bytes(20))
    for name, source, message in [
        ("googlenet", "imagenet", "no default weights"),
        ("light2", "imagenet", "no ImageNet weights"),
        ("light2", "absent.safetensors", "no weights file"),
        ("light2", str(tmp_path), "no weights file"),
        ("light2", str(tmp_path / "cut.safetensors"), "damaged"),
    ]:
        with pytest.raises(InputError, match=message):
            load_pretrained(name, source, light[0])


def test_a_repository_is_asked_for_by_name(monkeypatch):
    monkeypatch.setattr("ctgcn.training.pretrained.download", str.upper)
    assert weights_file("resnet50", "imagenet") == "TIMM/RESNET50.TV_IN1K"
    assert weights_file("resnet50", "our/own.v2") == "OUR/OWN.V2"

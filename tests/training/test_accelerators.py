"""What can be shown of GPUs and TPUs without one: their programs, and their rounding."""

import re
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core.primitives import dot_general_p

from ctgcn import Augmentation, Cnn3d, FocalLoss, Mirrors
from ctgcn.graphs.regions import region_graphs
from ctgcn.methods import slice_encoder
from ctgcn.models.backbones import Backbone
from ctgcn.models.conv import winograd
from ctgcn.models.encoders import Dinov2, ResNet18, encode
from ctgcn.models.regions import RegionNetwork
from ctgcn.training import fitting, images
from ctgcn.training.hardware.fold_map import FoldMap
from ctgcn.training.loop import StepRange, Task, TrainState, start_optimizer
from ctgcn.training.network import Network
from ctgcn.training.regions import RegionClassification
from ctgcn.training.runtime import Runtime
from tests.graphs.nodes import cohort
from tests.models.test_conv import reference
from tests.training.test_gcn import KEY, SETTINGS, VARIANTS, inputs

pytestmark = pytest.mark.filterwarnings("error:Some donated buffers were not usable")
VOLUMES = np.zeros((6, 8, 8, 4), "f")
NETWORK = Network(partial(Cnn3d, (6, 8), compact=True), 2, VOLUMES.shape[1:])


def exported(program, *arguments):
    """The text of the program for each kind of accelerator."""
    export = partial(jax.export.export, program)
    return [export(platforms=[name])(*arguments).mlir_module() for name in ("cuda", "tpu")]


def over_folds(run, shared, *item):
    def stacked(leaf):
        shape = run.width, *np.shape(leaf)
        return jax.ShapeDtypeStruct(shape, jnp.result_type(leaf), sharding=run.each)

    return exported(run.program, shared, *jax.tree.map(stacked, item))


def training(problem, variables, task, shared=None, split=False):
    state = TrainState(
        variables, jax.eval_shape(partial(start_optimizer, problem), task, variables)
    )
    run = fitting.program(problem, Runtime(fits=4), 2, 2, split)
    return over_folds(run, shared, state, task, StepRange(0, 1))


def precisions(text, of="dot_general|convolution"):
    lines = re.findall(rf"stablehlo\.(?:{of}).*", text)
    return {(re.findall(r"HIGHEST|HIGH", line) or ["DEFAULT"])[0] for line in lines}


def image_training(network, split=False):
    trainer = images.ImageTrainer(network, VOLUMES, 4, Runtime())
    fit = images.ImageFit("", KEY, network.shapes(trainer.runtime), np.arange(6) % 2, 2, 1, 0.1)
    problem = images.Classification(network, augment=Augmentation(strong=True))
    return training(problem, fit.variables, trainer.prepare(fit, 2).task(0), VOLUMES, split)


@pytest.mark.parametrize(("precision", "split"), [("float32", False), ("bfloat16", True)])
def test_an_image_network_trains_there_without_the_cpus_code(precision, split):
    for text in image_training(replace(NETWORK, precision=precision), split):
        assert "optimization_barrier" not in text  # every one of the CPU's kernels has it
        assert precisions(text, "convolution") == {"HIGH"}
        assert "DEFAULT" not in precisions(text)
        assert ('{"batch"}' in text) == split


def test_convolutions_by_matrix_products_lower_there_too():
    for text in image_training(replace(NETWORK, convolution="matmul")):
        assert "stablehlo.convolution" not in text
        assert precisions(text) == {"HIGH", "HIGHEST"}


def test_scoring_and_the_encoders_are_in_full_float32():
    run = Runtime(fits=2).fold_map(partial(images._embed, NETWORK, Mirrors()))
    batches = images.Batches(np.zeros((1, 2), np.int32), None)
    texts = over_folds(run, VOLUMES, (NETWORK.shapes(Runtime()), batches))
    slices = np.zeros((9, 28, 28), "f")
    for network in (Dinov2(64, 1), ResNet18()):
        variables = jax.eval_shape(network.init, KEY, slices[:1])
        own = exported(jax.jit(partial(encode, network)), variables, slices)
        assert all("tensor<1x9x28x28x1xf32>" in text for text in own)  # the CPU takes 3 x 4
        texts += own
    backbone = jax.eval_shape(Backbone("resnet18_2d", 1).init, KEY, slices[:1, ..., None])
    run = Runtime(fits=2).fold_map(partial(slice_encoder._encode, "resnet18_2d"))
    texts += over_folds(run, backbone, slices.astype(np.uint8))
    assert all(precisions(text) == {"HIGHEST"} for text in texts)
    assert not any("optimization_barrier" in text for text in texts)


@pytest.mark.parametrize(("variant", "neighbours"), [("hidden_labels", 5), ("eq8", None)])
def test_the_gcn_is_in_full_float32_and_its_steps_do_not_build_the_graph(variant, neighbours):
    problem, graph = VARIANTS[variant], inputs(cohort()[0], neighbours=neighbours)
    task, runtime = Task(KEY, graph, SETTINGS), Runtime(side_by_side=2, fits=4)
    variables = jax.eval_shape(problem.start, KEY, graph.nodes)
    building = over_folds(runtime.fold_map(problem.prepare), None, task)
    steps = training(problem, variables, jax.eval_shape(problem.prepare, None, task))
    scoring = over_folds(runtime.fold_map(problem.logits), None, (variables, graph))
    assert all(precisions(text) <= {"HIGHEST"} for text in building + steps + scoring)
    # Only the distances between nodes take an absolute value of floats in two or more axes.
    distance = re.compile(r"stablehlo\.abs .*tensor<(\d+x){3,}f32>")
    assert all(map(distance.search, building))
    assert not any(map(distance.search, steps))


@pytest.mark.parametrize("layer", ["chebyshev", "attention"])
def test_the_region_network_is_in_full_float32(layer):
    x = np.random.default_rng(0).standard_normal((12, 5), "f")
    graphs = region_graphs(x, np.array([3, 4, 5]), x if layer == "attention" else None, 2)
    problem = RegionClassification(RegionNetwork(8, 2, 3, layer), True, 2, FocalLoss())
    task = Task(KEY, (graphs, np.int32([0, 1, -1])), SETTINGS)
    texts = training(problem, jax.eval_shape(problem.start, KEY, graphs), task)
    assert all(precisions(text) == {"HIGHEST"} for text in texts)


@pytest.fixture
def error_on_a_tpu(monkeypatch):
    """Of a function, if products at the default precision round their factors to bfloat16."""
    bind, simulating = dot_general_p.bind, jax.make_user_context(False)  # a key of JAX's caches

    def rounding(a, b, **options):
        if simulating.value and options["precision"] is None:
            a, b = (lax.reduce_precision(factor, 8, 7) for factor in (a, b))
        return bind(a, b, **options)

    def error(f, expected):
        with simulating(True):
            pairs = zip(jax.tree.leaves(f()), jax.tree.leaves(expected), strict=True)
        return max(np.abs(a - b).max() / np.abs(b).max() for a, b in pairs)

    monkeypatch.setattr(dot_general_p, "bind", rounding)
    return error


def test_winograd_and_its_gradients_are_not_rounded(error_on_a_tpu, monkeypatch):
    rng = np.random.default_rng(0)
    given = rng.standard_normal((1, 8, 8, 6), "f"), rng.standard_normal((3, 3, 6, 5), "f")

    def results(convolve):
        def both(x, kernel):
            y, back = jax.vjp(partial(convolve, pool=False), x, kernel)
            return y, back(y)

        return jax.jit(both)(*given)

    ours, expected = partial(results, winograd.convolve), results(reference)
    assert error_on_a_tpu(ours, expected) < 1e-4
    monkeypatch.setattr(winograd, "_times", jax.numpy.matmul)
    assert error_on_a_tpu(ours, expected) > 1e-2


def test_products_under_the_fold_map_are_not_rounded(error_on_a_tpu):
    x = np.random.default_rng(0).standard_normal((5, 5), "f")
    assert error_on_a_tpu(lambda: next(FoldMap(jnp.matmul, 1)(x, [x])), x @ x) < 1e-6
    assert error_on_a_tpu(lambda: jnp.matmul(x, x), x @ x) > 1e-3

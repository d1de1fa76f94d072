"""Edited code never has its old identity, and unedited code keeps it."""

import importlib
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import ctgcn
from ctgcn.training.identity import identity

HELPERS = """
SHIFT = 0.25

def soften(x):
    return x / 2 + SHIFT

def sharpen(x):
    return x * 9

def unrelated():
    return 0
"""
LATE = "def last(x):\n    return x + 11\n"
MINE = """
import dataclasses, functools
import jax, jax.numpy as jnp, numpy as np, optax
from flax import linen as nn
import ctgcn, my_helpers
from my_helpers import sharpen

GAMMA = 2.0
OPTIONS = {"weight": 3, "names": {"a", "b", "c"}}
TABLE = np.array([1.0, 4.0])
CALLS = []

@jax.jit
def compiled(x):
    return x - 5

@functools.cache
def remembered():
    return 12

@jax.custom_vjp
def reverse(x):
    return x

reverse.defvjp(lambda x: (x, None), lambda _, g: (-g,))

@dataclasses.dataclass
class Margin:
    size: float = 0.6

    def __call__(self, x):
        return x - self.size * self.unit()

    @staticmethod
    def unit():
        return 13

def make_loss(smoothing, margin=Margin()):
    def loss(logits, labels, power=7):
        from my_late import last

        CALLS.append(1)
        each = optax.softmax_cross_entropy_with_integer_labels(reverse(logits), labels)
        each = my_helpers.soften(sharpen(compiled(each))) ** GAMMA * OPTIONS["weight"]
        return last(margin(each)) * jnp.asarray(TABLE)[labels] + smoothing**power + remembered()
    return loss

class Block(nn.Module):
    width: int = 8

    def setup(self):
        self.layer = nn.Dense(self.width, use_bias=True)

    def __call__(self, x):
        return self.activate(self.layer(x))

    def activate(self, x):
        return nn.relu(x)

class Net(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dropout(0.1, deterministic=not train)(Block()(x))
        return nn.Dense(self.outputs)(x), x

class Edges(nn.Module):
    @nn.compact
    def __call__(self, nodes):
        return jnp.exp(nodes.features @ nodes.features.T)

cnn = ctgcn.ImageClassifier(Net, loss=make_loss(0.3), optimizer=optax.adamw(1e-3))
method = ctgcn.PopulationGcn(cnn, graph=Edges())
"""
FILES = {"my_method": MINE, "my_helpers": HELPERS, "my_late": LATE}
EDITS = {
    "a function's body": ("+ smoothing", "- smoothing"),
    "a default": ("power=7", "power=6"),
    "a global": ("GAMMA = 2.0", "GAMMA = 2.5"),
    "a global dictionary": ('"weight": 3', '"weight": 4'),
    "a global array": ("4.0]", "4.5]"),
    "a closure": ("make_loss(0.3)", "make_loss(0.4)"),
    "a helper in another module": ("x / 2", "x / 3"),
    "that helper's global": ("SHIFT = 0.25", "SHIFT = 0.5"),
    "a helper imported by name": ("x * 9", "x * 8"),
    "a helper imported in the function": ("x + 11", "x + 10"),
    "a jitted helper": ("x - 5", "x - 4"),
    "a cached helper": ("return 12", "return 21"),
    "a custom gradient": ("(-g,)", "(g,)"),
    "an object's field": ("0.6", "0.7"),
    "a static method": ("return 13", "return 31"),
    "a module's call": ("Dropout(0.1", "Dropout(0.2"),
    "a submodule's field": ("width: int = 8", "width: int = 9"),
    "a submodule's setup": ("use_bias=True", "use_bias=False"),
    "a submodule's method": ("nn.relu", "nn.gelu"),
    "a module instance": ("jnp.exp", "jnp.tanh"),
    "the optimiser": ("1e-3", "2e-3"),
}
HARMLESS = {
    "a comment": ("GAMMA = 2.0", "\n# moves every line down\nGAMMA = 2.0"),
    "code that is not used": ("return 0", "return 1"),
}


@pytest.fixture
def load(tmp_path_factory, monkeypatch):
    """Imports the user's modules from a new folder, with one edit."""

    def forget():
        for name in FILES:
            sys.modules.pop(name, None)

    def load(old="", new=""):
        assert not old or "".join(FILES.values()).count(old) == 1
        folder = tmp_path_factory.mktemp("code")
        for name, source in FILES.items():
            (folder / f"{name}.py").write_text(source.replace(old, new))
        monkeypatch.syspath_prepend(folder)
        forget()
        return importlib.import_module("my_method")

    yield load
    forget()


@pytest.mark.parametrize("edit", [*EDITS, *HARMLESS])
def test_an_edit_changes_the_identity_if_the_method_runs_that_code(edit, load):
    before = identity(load().method)
    assert (identity(load(*(EDITS | HARMLESS)[edit]).method) != before) == (edit in EDITS)


def test_it_is_the_same_after_use_and_in_another_process(load):
    mine = load()
    before, x = identity(mine.method), jnp.ones((2, 2))
    jax.eval_shape(lambda: mine.Net(2).init(jax.random.key(0), x, True))
    jax.eval_shape(jax.grad(lambda x: mine.cnn.loss(x, jnp.arange(2)).sum()), x)
    assert identity(mine.method) == before
    program = "import my_method, ctgcn.training.identity as i; print(i.identity(my_method.method))"
    folders = (str(Path(one.__file__).parents[up]) for one, up in ((mine, 0), (ctgcn, 1)))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders), "PYTHONHASHSEED": "7"}
    found = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert found.strip() == before


def test_a_library_of_another_environment_counts_by_its_file_and_not_by_its_state(tmp_path):
    file = tmp_path / "site-packages/borrowed.py"
    file.parent.mkdir()
    file.write_text("REGISTRY = {}\ndef look_up(name):\n    return REGISTRY[name]\n")
    exec(compile(file.read_text(), file, "exec"), library := {"__name__": "borrowed"})
    before = identity(library["look_up"])
    library["REGISTRY"]["filled"] = "in use"
    assert identity(library["look_up"]) == before


@pytest.mark.parametrize("line", ["from . import helper", "from my_package import helper"])
def test_a_submodule_that_a_function_imports_for_itself_counts(line, tmp_path, monkeypatch):
    found = set()
    for value in "12":
        (package := tmp_path / value / "my_package").mkdir(parents=True)
        (package / "__init__.py").write_text(f"def f():\n    {line}\n    return helper.VALUE\n")
        (package / "helper.py").write_text(f"VALUE = {value}")
        monkeypatch.syspath_prepend(package.parent)
        found.add(identity(importlib.import_module("my_package").f))
        for name in ("my_package", "my_package.helper"):
            sys.modules.pop(name, None)
    assert len(found) == 2


def test_inherited_slots_count():
    class Base:
        __slots__ = ("rate",)

        def __init__(self, rate):
            self.rate, self.other = rate, 0

    class Derived(Base):
        __slots__ = ("other",)

    assert identity(Derived(1)) == identity(Derived(1)) != identity(Derived(2))


def test_a_function_typed_into_a_notebook_is_read_too():
    def typed(source):
        exec(source, cell := {"__name__": "__main__"})
        return identity(cell["f"])

    assert typed("f = lambda x: x + 1") == typed("f = lambda x: x + 1") != typed("f = lambda x: -x")


def values():
    cosine = optax.cosine_decay_schedule
    return [
        *(optax.adam(1e-3), optax.adam(2e-3), optax.adam(1e-3, b1=0.8), optax.sgd(1e-3)),
        *(optax.adam(1e-3, nesterov=True), optax.adamw(1e-3), optax.adamw(1e-3, weight_decay=0.1)),
        *(optax.adam(cosine(1e-3, steps)) for steps in (100, 200)),
        *(optax.chain(optax.clip_by_global_norm(most), optax.adam(1e-3)) for most in (1, 2)),
        *(optax.inject_hyperparams(optax.adam)(rate) for rate in (1e-3, 2e-3)),
        *(optax.MultiSteps(optax.adam(1e-3), every) for every in (2, 4)),
        *(optax.noisy_sgd(1e-3, key=jax.random.key(seed)) for seed in (0, 1)),
        *(partial(ctgcn.Cnn3d, widths) for widths in ((4, 8), (8, 4))),
        *(make_pipeline(StandardScaler(), SVC(C=cost)) for cost in (1, 2)),
        *(jax.nn.relu, jax.nn.gelu, jnp.tanh, jnp.add, jnp.multiply, np.add, np.multiply),
        *(np.zeros(4), np.zeros((2, 2)), np.zeros(4, int), np.arange(5000) == 2500),
        *(np.arange(5000) == 2501, 1, 1.0, True, "1", None),
    ]


def test_other_numbers_in_a_librarys_objects_differ_and_equal_ones_do_not():
    first, again = (list(map(identity, values())) for _ in range(2))
    assert first == again
    assert [n for n, one in enumerate(first) if first.count(one) > 1] == []


def test_a_schedule_is_the_same_after_it_was_used():
    schedule = optax.cosine_decay_schedule(0.1, 10)
    before = identity(optax.adam(schedule))
    schedule(3)
    assert identity(optax.adam(schedule)) == before
    assert identity(optax.adam(optax.cosine_decay_schedule(0.1, 11))) != before

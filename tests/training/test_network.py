"""A researcher's own Linen module needs no field, layer name or momentum."""

import jax
import numpy as np
import pytest
from flax import linen as nn
from flax.traverse_util import flatten_dict

from ctgcn import InputError
from ctgcn.training.images import Classification, ImageFit, ImageTrainer
from ctgcn.training.network import Network
from ctgcn.training.runtime import Runtime

LABEL = np.arange(64, dtype=np.int32) % 2
IMAGES = np.random.default_rng(0).standard_normal((64, 6, 6, 1), "f") + 5
IMAGES[:, :3] += LABEL[:, None, None, None]
KEY, OTHER_KEY, RUNTIME = np.uint32([0, 1]), np.uint32([0, 2]), Runtime()


class Own(nn.Module):
    classes: int
    momentum: float = 0.99  # Flax's default
    width: int = 4
    frozen: bool = False

    @nn.compact
    def __call__(self, x, train):
        if self.frozen:
            x = nn.BatchNorm(True, name="fixed")(x)
        x = nn.Conv(self.width, (3, 3), name="stem")(x)
        self.sow("intermediates", "convolved", x)
        x = nn.relu(nn.BatchNorm(not train, momentum=self.momentum, name="whiten")(x))
        features = nn.Dense(2, name="head")(x.reshape(len(x), -1))  # not the head, despite its name
        logits = nn.Dense(self.classes, name="verdict")(nn.Dropout(0.2)(features, not train))
        return logits, features


def network(outputs=2, **fields):
    return Network(lambda classes: Own(classes, **fields), outputs, IMAGES.shape[1:])


def train(own, images=IMAGES, epochs=8):
    trainer, problem = ImageTrainer(own, images, 16, RUNTIME), Classification(own)
    fit = ImageFit("", KEY, own.start(KEY, None, RUNTIME), LABEL, 2, epochs, 0.02)
    (trained,) = trainer.fit(problem, [fit])
    (variables,) = trainer.with_fresh_statistics(problem, [fit._replace(variables=trained[0])])
    return variables, next(trainer.embed([variables]))


@pytest.mark.parametrize(
    ("fields", "scale"),
    [({}, 1), ({}, 3000), ({"momentum": 0.9}, 1), ({"frozen": True}, 1)],
    ids=["default", "large values", "momentum", "after a frozen layer"],
)
def test_any_module_learns_and_gets_the_batch_statistics_of_its_final_weights(fields, scale):
    images, module = IMAGES * scale, Own(2, **fields)
    variables, (logits, _) = train(network(**fields), images)
    (expected, _), sown = module.apply(variables, images, False, mutable="intermediates")
    convolved = np.reshape(sown["intermediates"]["convolved"], (-1, 4))
    statistics = variables["batch_stats"]["whiten"]
    np.testing.assert_allclose(statistics["mean"], convolved.mean(0), atol=0.02 * scale)
    np.testing.assert_allclose(statistics["var"], convolved.var(0), rtol=0.03)
    np.testing.assert_allclose(logits, expected, atol=1e-3)  # as Flax scores: without dropout
    assert (logits.argmax(1) == LABEL).mean() > 0.9
    assert variables.keys() == {"params", "batch_stats"}
    if "frozen" in fields:
        assert variables["batch_stats"]["fixed"] == {"mean": 0, "var": 1}


def test_dropout_draws_from_the_steps_key():
    start, step = network().start(KEY, None, RUNTIME), jax.jit(network().train)
    first, again, other = (step(start, IMAGES, key)[0] for key in (KEY, KEY, OTHER_KEY))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 0.1


@pytest.mark.parametrize("outputs", [2, 3])
def test_transfer_keeps_the_body_and_renews_only_the_head(outputs):
    earlier, _ = train(network())
    moved, fresh = (network(outputs).start(OTHER_KEY, given, RUNTIME) for given in (earlier, None))
    assert flatten_dict(moved).keys() == flatten_dict(earlier).keys()
    for path, leaf in flatten_dict(moved).items():
        source, other = (fresh, earlier) if "verdict" in path else (earlier, fresh)
        np.testing.assert_array_equal(leaf, flatten_dict(source)[path])
        assert not np.array_equal(leaf, flatten_dict(other)[path]), path


def test_weights_of_another_network_are_refused_by_name():
    with pytest.raises(InputError, match=r"(?s)another network.*params/stem/kernel"):
        network(width=5).start(KEY, network().start(KEY, None, RUNTIME), RUNTIME)


def test_a_module_that_returns_logits_alone_is_told_what_to_return():
    class Bare(nn.Module):
        outputs: int

        @nn.compact
        def __call__(self, x, train):
            return nn.Dense(self.outputs)(x.reshape(len(x), -1))

    with pytest.raises(InputError, match=r"must return \(logits, features\)"):
        Network(Bare, 2, IMAGES.shape[1:]).start(KEY, None, RUNTIME)

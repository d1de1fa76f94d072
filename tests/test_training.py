from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from ctgcn import InputError
from ctgcn.models.cnn3d import Cnn3d
from ctgcn.training import cnn, loop
from tests.writers import TINY_CONFIG

VOLUMES = np.random.default_rng(0).standard_normal((21, 8, 8, 4), "f")
LABEL = np.arange(21, dtype=np.int32) % 2


def task(fold, epochs=2):
    target = np.where(np.arange(21) % 5 <= fold % 3, -1, LABEL)  # folds of unequal size
    return cnn.Task(loop.stage_key(0, fold, loop.Stage.DIAGNOSIS), target, 2, epochs)


@pytest.fixture(scope="module")
def trainer():
    return cnn.CnnTrainer(VOLUMES, TINY_CONFIG, 3, 3)


def assert_close(a, b, tolerance=0.0):
    jax.tree.map(partial(np.testing.assert_allclose, atol=tolerance, rtol=0), a, b)


def test_the_loop_is_optax_adam():
    def loss(w, step):
        return ((w - step) ** 4).sum()

    w, adam, losses = jnp.arange(3.0), optax.adam(0.1), []
    found = loop.train(loss, lambda _: 0.1, loop.start(w, 3), (0, 6), 2)
    moments = adam.init(w)
    for step in range(6):
        losses.append(loss(w, step))
        updates, moments = adam.update(jax.grad(loss)(w, step), moments)
        w = optax.apply_updates(w, updates)
    np.testing.assert_allclose(found.params, w, rtol=1e-5)
    np.testing.assert_allclose(found.losses, np.reshape(losses, (3, 2)).mean(1), rtol=1e-5)


def test_an_epoch_counts_each_training_scan_once_and_touches_no_other():
    usable, epochs = task(0).target >= 0, []
    for steps in (range(4), range(4, 8)):
        drawn = [cnn.draw_batch(jax.random.PRNGKey(0), jnp.array(usable), s, 5) for s in steps]
        rows, counted = map(np.concatenate, zip(*drawn, strict=True))
        assert usable[rows].all()
        assert sorted(rows[counted]) == list(np.flatnonzero(usable))
        epochs.append(list(rows))
    assert epochs[0] != epochs[1]


def test_augmentation_only_mirrors_and_shifts():
    ramps = np.indices((32, 16, 8)).astype("f")
    for axis, (ramp, reach) in enumerate(zip(ramps, (2, 1, 0), strict=True)):
        moved = np.asarray(cnn.augment(jax.random.PRNGKey(0), jnp.stack([ramp] * 200)))
        lines = {
            tuple(line) for line in np.moveaxis(moved, axis + 1, -1).reshape(-1, ramp.shape[axis])
        }
        index = np.arange(ramp.shape[axis])
        shifted = (
            way + shift for way in (index, index[::-1]) for shift in range(-reach, reach + 1)
        )
        assert lines == {tuple(line.clip(0, index[-1])) for line in shifted}


def test_batched_folds_equal_folds_one_by_one(trainer, monkeypatch):
    tasks = [task(fold) for fold in range(3)]
    alone = cnn.CnnTrainer(VOLUMES, TINY_CONFIG, 3, 1)
    expected = [alone.fit([one], [None], float)[0][0] for one in tasks]
    monkeypatch.setattr(cnn, "TURN_VOXELS", 4000)  # several turns each
    epochs = []
    assert_close(trainer.fit(tasks, [None] * 3, epochs.append)[0], expected, 1e-5)
    assert len(epochs) > 3
    assert sum(epochs) == pytest.approx(6)


def test_the_tuned_convolution_trains_as_the_native_one(trainer):
    native = cnn.CnnTrainer(VOLUMES, replace(TINY_CONFIG, conv="native"), 3, 1)
    assert_close(trainer.fit([task(0)], [None], float), native.fit([task(0)], [None], float), 1e-3)


def test_held_out_pixels_do_not_reach_the_weights(trainer):
    changed = np.where(task(0).target[:, None, None, None] < 0, np.nan, VOLUMES)
    other = cnn.CnnTrainer(changed, TINY_CONFIG, 3, 3)
    assert_close(other.fit([task(0)], [None], float), trainer.fit([task(0)], [None], float))


def test_transfer_keeps_the_body_and_renews_the_head(trainer):
    (body,), _ = trainer.fit([task(0)], [None], float)
    (fresh, moved), _ = trainer.fit([task(1, epochs=0)] * 2, [None, body], float)
    assert_close(moved["params"], body["params"] | {"head": fresh["params"]["head"]})


def test_divergence_is_an_error():
    broken = cnn.CnnTrainer(VOLUMES * np.nan, TINY_CONFIG, 3, 3)
    with pytest.raises(InputError, match="not finite"):
        broken.fit([task(0)], [None], float)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_training_step_lowers_for_accelerators(platform):
    network = Cnn3d(TINY_CONFIG.widths, 2, "native")
    state = jax.eval_shape(lambda key: loop.start(cnn.initial(network, key), 2), task(0).key)
    step = jax.jit(partial(cnn.advance, network, TINY_CONFIG))
    exported = jax.export.export(step, platforms=[platform])(VOLUMES, (task(0), state, (0, 1)))
    assert "stablehlo.convolution" in exported.mlir_module()

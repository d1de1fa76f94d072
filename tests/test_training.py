from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn

from ctgcn import InputError
from ctgcn.presets import resolve
from ctgcn.training import cnn, loop
from ctgcn.training.journal import Journal, read_arrays
from ctgcn.training.replicas import stack
from ctgcn.training.turns import Watch
from tests.writers import TINY_CONFIG

VOLUMES = np.random.default_rng(0).standard_normal((21, 8, 8, 4), "f")
LABEL = np.arange(21, dtype=np.int32) % 2


CONFIG = resolve(TINY_CONFIG, "covid_cv")


def task(fold, epochs=2):
    target = np.where(np.arange(21) % 5 <= fold % 3, -1, LABEL)  # folds of unequal size
    return cnn.Task(
        loop.stage_key(0, fold, loop.Stage.DIAGNOSIS), target, 2, epochs, np.float32(0.01)
    )


def fit(trainer, tasks, bodies=None, journal=None, progress=float):
    names, watch = [str(i) for i in range(len(tasks))], Watch(journal or Journal(), progress)
    return trainer.fit(tasks, names, bodies or [None] * len(tasks), watch)


@pytest.fixture(scope="module")
def trainer():
    return cnn.CnnTrainer(VOLUMES, CONFIG, 3, 3)


def assert_close(a, b, tolerance=0.0):
    jax.tree.map(partial(np.testing.assert_allclose, atol=tolerance, rtol=0), a, b)


def test_the_loop_is_optax_adam():
    def loss(params, step):
        return ((params["w"] - step) ** 4).sum(), {}

    w, adam, losses = {"w": jnp.arange(3.0)}, optax.adam(0.1), []
    found = loop.train(loss, lambda _: 0.1, loop.start(w, 3), (0, 6), 2)
    moments = adam.init(w)
    for step in range(6):
        losses.append(loss(w, step)[0])
        updates, moments = adam.update(jax.grad(loss, has_aux=True)(w, step)[0], moments)
        w = optax.apply_updates(w, updates)
    assert_close(found.params, w, 1e-5)
    np.testing.assert_allclose(found.losses, np.reshape(losses, (3, 2)).mean(1), rtol=1e-5)


def test_an_epoch_counts_each_training_scan_once_and_touches_no_other():
    usable = task(0).target >= 0
    epochs = [a.reshape(2, -1) for a in cnn.draw_batches(task(0), range(8), 5)]
    for rows, counted in zip(*epochs, strict=True):
        assert usable[rows].all()
        assert sorted(rows[counted]) == list(np.flatnonzero(usable))
    assert list(epochs[0][0]) != list(epochs[0][1])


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


def test_strong_augmentation_turns_volumes_every_way_and_keeps_their_values():
    volume = np.arange(48, dtype="f").reshape(4, 4, 3)
    moved = cnn.augment(jax.random.PRNGKey(0), jnp.stack([volume] * 300), strong=True)
    turns = [np.rot90(side, k) for side in (volume, volume[::-1]) for k in range(4)]
    expected = {one[..., ::way].tobytes() for one in turns for way in (1, -1)}
    assert {one.tobytes() for one in np.asarray(moved)} == expected


def test_strong_augmentation_crops_images_but_keeps_them_upright():
    ramp = np.broadcast_to(np.linspace(0.3, 0.7, 64, dtype="f")[:, None, None], (200, 64, 48, 1))
    moved = np.asarray(cnn.augment(jax.random.PRNGKey(0), jnp.asarray(ramp), True, True))
    assert np.ptp(moved, axis=2).max() < 1e-5
    slope = (moved[:, 40, 0, 0] - moved[:, 24, 0, 0]) / (0.4 * 16 / 63)
    assert 0.7 * 0.75 <= slope.min() < 0.7 < 1.1 < slope.max() <= 1.05 * 1.25


def test_with_mirrors_a_mirrored_scan_gets_the_same_answer():
    both = np.stack([VOLUMES[0], VOLUMES[0][::-1, ::-1]])
    for mirrors in ("on", "off"):
        trainer = cnn.CnnTrainer(both, replace(CONFIG, mirrors=mirrors), 2, 1)
        _, features = next(trainer.embed([trainer.start(np.zeros(2, np.uint32), None)], 2))
        assert np.allclose(*features, atol=1e-5) == (mirrors == "on")


@pytest.mark.parametrize("layout", [{}, {"side_by_side": 2}, {"memory_gb": 1e-5}], ids=str)
def test_folds_together_in_short_turns_equal_folds_one_by_one(layout, trainer, monkeypatch):
    tasks, epochs = [task(fold) for fold in range(3)], []
    if "side_by_side" in layout:  # Adam would blow up Winograd's rounding of a zero gradient
        layout = layout | {"conv": "native"}
        trainer = cnn.CnnTrainer(VOLUMES, replace(CONFIG, conv="native"), 3, 1)
    expected = [fit(trainer, [one])[0] for one in tasks]
    monkeypatch.setattr(cnn, "TURN_VOXELS", 4000)
    together = cnn.CnnTrainer(VOLUMES, replace(CONFIG, **layout), 3, 3)
    assert together.feed.streams == ("memory_gb" in layout)
    assert_close(fit(together, tasks, progress=epochs.append), expected, 1e-4)
    assert len(epochs) > 6
    assert sum(epochs) == pytest.approx(6)
    params = [weights for weights, _ in expected]
    assert_close(list(together.embed(params, 2)), list(trainer.embed(params, 2)), 1e-5)


@pytest.mark.parametrize(
    ("change", "tolerance"),
    [({"conv": "native"}, 1e-3), ({"precision": "bfloat16"}, 0.05)],
    ids=str,
)
def test_other_arithmetic_trains_alike(change, tolerance, trainer):
    other = cnn.CnnTrainer(VOLUMES, replace(CONFIG, **change), 3, 1)
    (_, found), (_, expected) = (fit(one, [task(0)])[0] for one in (other, trainer))
    assert_close(found, expected, tolerance)


def test_held_out_pixels_do_not_reach_the_weights(trainer):
    changed = np.where(task(0).target[:, None, None, None] < 0, np.nan, VOLUMES)
    assert_close(fit(cnn.CnnTrainer(changed, CONFIG, 3, 3), [task(0)]), fit(trainer, [task(0)]))


def test_transfer_keeps_the_body_and_renews_the_head(trainer):
    ((body, _),) = fit(trainer, [task(0)])
    (fresh, _), (moved, _) = fit(trainer, [task(1, epochs=0)] * 2, [None, body])
    assert_close(moved["params"], body["params"] | {"head": fresh["params"]["head"]}, 1e-6)


def test_divergence_is_an_error_that_leaves_the_last_good_state(tmp_path, monkeypatch):
    monkeypatch.setattr(cnn, "TURN_VOXELS", 1)
    broken = VOLUMES.copy()
    broken[cnn.draw_batches(task(0), range(2), 8)[0][1, 0]] = np.nan  # met in the second step
    with pytest.raises(InputError, match="not finite"):
        fit(cnn.CnnTrainer(broken, CONFIG, 3, 3), [task(0)], journal=Journal(tmp_path))
    saved = read_arrays(tmp_path / "0.npz").values()
    assert all(np.isfinite(leaf).all() for leaf in saved)
    assert [leaf for leaf in saved if leaf.dtype.kind == "i"] == [1]


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_training_step_lowers_for_accelerators(platform, precision):
    trainer = cnn.CnnTrainer(VOLUMES, replace(CONFIG, conv="native", precision=precision), 2, 2)
    one = trainer._fit(task(0), "", None)
    step = jax.export.export(trainer._advance.run, platforms=[platform])
    exported = step(VOLUMES, stack([one.turn(one.start, (0, 1))] * 2))
    assert exported.nr_devices == 2
    assert "stablehlo.convolution" in exported.mlir_module()


def test_batch_statistics_follow_training_and_are_fixed_when_scoring(monkeypatch):
    class Normed(nn.Module):
        method: str = ""

        @nn.compact
        def __call__(self, x, train=False):
            features = nn.BatchNorm(not train, momentum=0.9)(x.reshape(len(x), -1, 1)).max(1)
            return nn.Dense(2, name="head")(features), features

    monkeypatch.setattr(cnn, "image_network", lambda *_: Normed())
    trainer = cnn.CnnTrainer(VOLUMES + 5, CONFIG, 2, 1)
    ((params, _),) = fit(trainer, [task(0, 1)])
    assert params["batch_stats"]["BatchNorm_0"]["mean"] == pytest.approx(5, abs=0.1)
    ((_, features),) = trainer.embed([params], 2)
    assert_close(features[:1], Normed().apply(params, VOLUMES[:1] + 5)[1], 1e-5)

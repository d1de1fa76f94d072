import jax
import jax.numpy as jnp
import numpy as np

from ctgcn import Augmentation


def test_augmentation_only_mirrors_and_shifts():
    ramps = np.indices((32, 16, 8)).astype("f")
    for axis, (ramp, reach) in enumerate(zip(ramps, (2, 1, 0), strict=True)):
        moved = np.asarray(Augmentation()(jax.random.PRNGKey(0), jnp.stack([ramp] * 200)))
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
    moved = Augmentation(strong=True)(jax.random.PRNGKey(0), jnp.stack([volume] * 300))
    turns = [np.rot90(side, k) for side in (volume, volume[::-1]) for k in range(4)]
    expected = {one[..., ::way].tobytes() for one in turns for way in (1, -1)}
    assert {one.tobytes() for one in np.asarray(moved)} == expected


def test_strong_augmentation_crops_images_but_keeps_them_upright():
    ramp = np.broadcast_to(np.linspace(0.3, 0.7, 64, dtype="f")[:, None, None], (200, 64, 48, 1))
    moved = np.asarray(
        Augmentation(is_2d=True, strong=True)(jax.random.PRNGKey(0), jnp.asarray(ramp))
    )
    assert np.ptp(moved, axis=2).max() < 1e-5
    slope = (moved[:, 40, 0, 0] - moved[:, 24, 0, 0]) / (0.4 * 16 / 63)
    assert 0.7 * 0.75 <= slope.min() < 0.7 < 1.1 < slope.max() <= 1.05 * 1.25

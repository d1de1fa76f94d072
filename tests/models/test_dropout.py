import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ctgcn.models.dropout import factors


def test_cheap_masks_have_their_share_and_are_uncorrelated():
    salts = jax.random.bits(jax.random.PRNGKey(0), (40,))
    masks = np.asarray(jax.vmap(lambda salt: factors(salt, jnp.arange(500), 20, 0.25))(salts))
    assert masks.mean() == pytest.approx(1, abs=0.005)
    for axis in (0, 2):
        others = np.moveaxis(masks, axis, 0).reshape(masks.shape[axis], -1)
        assert np.abs(np.corrcoef(others) - np.eye(len(others))).max() < 0.05

"""Resizing a volume for the network."""

import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ctgcn.imaging.resample import resize
from tests.writers import (
    anatomy,
)


@settings(max_examples=10)
@given(st.tuples(*[st.integers(1, 40)] * 3), st.tuples(*[st.integers(1, 20)] * 3))
def test_resizing_equals_jax(size, target):
    voxels = anatomy(shape=size)
    expected = jax.image.resize(voxels.astype("f"), target, "linear", antialias=True)
    np.testing.assert_allclose(resize(voxels, target), expected, atol=0.01)


def test_fine_stripes_do_not_alias():
    stripes = np.broadcast_to(np.sin(np.arange(256) * 0.8)[:, None, None], (256, 4, 4))
    assert np.abs(resize(stripes, (32, 4, 4))[1:-1]).max() < 0.01

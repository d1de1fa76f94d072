import jax
import jax.numpy as jnp
import pytest

from ctgcn.models.cnn3d import Cnn3d


@pytest.mark.parametrize("shape", [(64, 64, 32), (50, 50, 20), (96, 96, 80)])
def test_the_network_has_150_features_and_the_published_size(shape):
    network = Cnn3d((30, 60, 90, 120, 150, 150), 2)
    (_, features), params = jax.eval_shape(
        network.init_with_output, jax.random.PRNGKey(0), jnp.zeros((1, *shape))
    )
    assert features.shape == (1, 150)
    assert round(sum(leaf.size for leaf in jax.tree.leaves(params)) / 1e6, 1) == 1.6

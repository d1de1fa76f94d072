import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from ctgcn.graphs.blocks import stack_clusters
from ctgcn.graphs.nearest import nearest


def test_nearest_neighbours_are_the_nearest_senders_of_the_cluster():
    points, cluster, sends = (
        np.random.default_rng(0).normal(size=(60, 3)),
        np.arange(60) % 2,
        np.arange(60) > 9,
    )
    allowed = (cluster[:, None] == cluster) & sends & ~np.eye(60, dtype=bool)
    graph = nearest(points, cluster, sends, 4).graph
    expected = np.argsort(np.where(allowed, cdist(points, points), np.inf))[:, :4]
    np.testing.assert_array_equal(
        [graph.receivers, graph.senders], [np.arange(240) // 4, expected.ravel()]
    )


@given(st.lists(st.integers(1, 200), min_size=1, max_size=30))
def test_each_cluster_is_one_block(sizes):
    cluster = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = [row for stack in stack_clusters(cluster).stacks for row in stack]
    members = sorted(list(row[row < len(cluster)]) for row in rows)
    assert members == sorted(list(np.flatnonzero(cluster == k)) for k in range(len(sizes)))
    assert sum(map(len, rows)) <= 1.25 * len(cluster) + 32 * len(sizes)

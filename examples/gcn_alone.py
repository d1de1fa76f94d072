"""The Chebyshev GCN alone, over 5 folds x 10 seeds at once: python examples/gcn_alone.py"""

import jax
import numpy as np
import optax

import ctgcn

# A generated graph whose edges mostly join nodes of one class, and whose features are weak.
rng = np.random.default_rng(0)
labels = np.arange(200) % 2
x = (rng.normal(size=(200, 8)) + 0.3 * labels[:, None]).astype(np.float32)
edges = np.triu(rng.random((200, 200)) < np.where(labels[:, None] == labels, 0.08, 0.01), 1)

ctgcn.configure_jax()
laplacian = ctgcn.dense_laplacian(edges | edges.T)
network = ctgcn.ChebyshevGcn(hidden=8, classes=2, order=2)


def loss(params, training, key):
    logits = network.apply(params, laplacian, x)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(where=training)


folds = [np.random.default_rng(seed).permutation(200) % 5 for seed in range(10)]
masks = [fold != number for fold in folds for number in range(5)]
starts = [network.init(jax.random.key(n), laplacian, x) for n in range(len(masks))]
fits = ctgcn.fit_many(loss, starts, masks, optax.adam(0.01), steps=50)

right = [network.apply(params, laplacian, x).argmax(1) == labels for params, _ in fits]
accuracy = np.mean([hits[~mask].mean() for hits, mask in zip(right, masks, strict=True)])
print(f"Held-out accuracy on a SYNTHETIC graph, over {len(fits)} fits: {accuracy:.3f}")

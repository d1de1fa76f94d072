"""A network of your own, under the population GCN: python examples/own_network.py"""

import flax.linen as nn

import ctgcn


class SmallNet(nn.Module):
    """Any Linen module will do, if it returns logits and features."""

    outputs: int

    @nn.compact
    def __call__(self, x, train):
        x = x[..., None]  # volumes come without a channel axis
        for width in (8, 16):
            x = nn.Conv(width, (3, 3, 3))(x)
            x = nn.relu(nn.BatchNorm(use_running_average=not train)(x))
            x = nn.max_pool(x, (2, 2, 2), (2, 2, 2))
        features = x.mean((1, 2, 3))
        dropped = nn.Dropout(0.1, deterministic=not train)(features)
        return nn.Dense(self.outputs)(dropped), features


ctgcn.configure_jax()  # a fold on each core, and compiled code kept for the next run
cohort = ctgcn.phantom_cohort(96)  # or ctgcn.open_cohort("manifest.csv")
cnn = ctgcn.ImageClassifier(SmallNet, epochs=20, learning_rate=0.01, augment=ctgcn.Augmentation())
graph = ctgcn.PopulationGraph(clusters=(), phenotypes=("vendor",))
methods = {"cnn": cnn, "gcn": ctgcn.PopulationGcn(cnn, graph=graph, unseen_sites="graph")}
result = ctgcn.cross_validate(cohort, methods, folds=2, prepare=ctgcn.Volumes((16, 16, 8)))

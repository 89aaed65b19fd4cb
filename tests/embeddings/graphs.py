import numpy as np

from datamodules.base import GraphDataModule
from datamodules.core.graph import Graph


class Given(GraphDataModule):
    """A data module of the edges that a test lists."""

    def __init__(self, edges, num_nodes, weight=None, target=None, **kwargs):
        super().__init__(**kwargs)
        features = np.random.default_rng(0).normal(size=(num_nodes, 4)).astype(np.float32)
        weight = None if weight is None else np.asarray(weight, np.float32)
        self.given = Graph(np.array(edges, np.int64).reshape(-1, 2).T, features, target, weight)

    def read(self):
        return self.given


def random_edges(num_nodes, count, seed=0):
    return np.random.default_rng(seed).integers(num_nodes, size=(count, 2))


def as_set(pairs):
    return {frozenset(pair) for pair in np.asarray(pairs).tolist()}

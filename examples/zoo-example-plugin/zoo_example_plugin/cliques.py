import networkx
import numpy as np

from datamodules import Graph, GraphDataModule, UsageError


class Cliques(GraphDataModule):
    """A ring of cliques. A node's class is its clique, of which its features give a noisy hint.

    Args:
        cliques: How many cliques there are.
        size: Nodes in each clique.
    """

    def __init__(self, cliques: int = 4, size: int = 20, **kwargs):
        super().__init__(**kwargs)
        if min(cliques, size) < 2:
            raise UsageError("--data.cliques and --data.size must be at least 2.")
        self.cliques, self.size = cliques, size

    def read(self):
        edges = np.array(networkx.ring_of_cliques(self.cliques, self.size).edges).T
        target = np.arange(self.cliques).repeat(self.size)
        features = np.random.default_rng(0).normal(np.eye(self.cliques)[target])
        return Graph(edges, features.astype(np.float32), target)

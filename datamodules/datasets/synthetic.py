"""A seeded, learnable graph of any size."""

from typing import Any

import numpy as np
import psutil

from datamodules.base import GraphDataModule
from datamodules.core.adjacency import MAX_NODES
from datamodules.core.graph import Graph
from datamodules.errors import UsageError, check_range

_EDGES_PER_NODE = 5
_CHUNK = 1 << 20
# The distance of a class's mean from the origin, in units of the noise. It is low enough that
# features alone mislabel many nodes, and a neighbourhood's mean few.
_SIGNAL = 1.3
# Raise this when the same arguments start to give another graph.
_REVISION = 1


class Synthetic(GraphDataModule):
    """Hidden communities, with noisy features and edges that mostly stay within one.

    The class is the community. With `task=regression` the target is a positive number that
    follows the community and the first feature. What a community looks like does not depend on
    the seed, so a model trained on one graph applies to another.

    Args:
        num_nodes: Nodes.
        num_edges: Directed edges drawn, five per node by default. A few may repeat.
        num_features: Features of each node.
        num_classes: Communities, of equal size.
        homophily: The share of edges drawn within a community. The rest go anywhere.
        seed: Seeds the graph, apart from the split's seed and the weights'.
    """

    adapts_by_default = False

    def __init__(
        self,
        num_nodes: int = 1000,
        num_edges: int | None = None,
        num_features: int = 16,
        num_classes: int = 4,
        homophily: float = 0.8,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_range("--data.num_classes", num_classes, at_least=2, at_most=10_000)
        check_range("--data.num_nodes", num_nodes, at_least=num_classes, at_most=MAX_NODES)
        check_range("--data.num_edges", num_edges, at_least=0)
        check_range("--data.num_features", num_features, at_least=1)
        check_range("--data.homophily", homophily, at_least=0, at_most=1)
        check_range("--data.seed", seed, at_least=0)
        self.num_nodes, self.num_edges, self.num_features = num_nodes, num_edges, num_features
        self.num_classes, self.homophily, self.seed = num_classes, homophily, seed
        self._check_memory()

    def source_key(self) -> str:
        sizes = (self.num_nodes, self._edge_count, self.num_features, self.num_classes)
        return repr((_REVISION, *sizes, self.homophily, self.seed, self.wants.values))

    def read(self) -> Graph:
        node_rng, edge_rng, feature_rng = np.random.default_rng(self.seed).spawn(3)
        # The node in seat s belongs to community s % num_classes.
        seated = np.arange(self.num_nodes, dtype=np.int32)
        node_rng.shuffle(seated)
        classes = np.empty(self.num_nodes, dtype=np.int64)
        for community in range(self.num_classes):
            classes[seated[community :: self.num_classes]] = community
        features = self._features(classes, feature_rng)
        target: np.ndarray = classes
        if self.wants.values:
            level = 5 + 6 * classes / (self.num_classes - 1)
            target = (level + 0.5 * features[:, 0]).astype(np.float32)
        return Graph(self._edges(seated, edge_rng), features, target)

    def _features(self, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shape = (self.num_classes, self.num_features)
        means = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
        means *= _SIGNAL / self.num_features**0.5
        features = np.empty((self.num_nodes, self.num_features), dtype=np.float32)
        step = max(1, _CHUNK // self.num_features)
        for start in range(0, self.num_nodes, step):
            chunk = features[start : start + step]
            rng.standard_normal(dtype=np.float32, out=chunk)
            chunk += means[classes[start : start + step]]
        return features

    def _edges(self, seated: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        nodes, communities = self.num_nodes, self.num_classes
        edges = np.empty((2, self._edge_count), dtype=np.int32)
        for start in range(0, self._edge_count, _CHUNK):
            chunk = edges[:, start : start + _CHUNK]
            src, dst = rng.integers(nodes, size=chunk.shape)
            within = rng.random(len(src)) < self.homophily
            dst += within * (src % communities - dst % communities)
            dst[dst >= nodes] -= communities
            loops = src == dst
            dst[loops] = (dst[loops] + (communities if nodes > communities else 1)) % nodes
            chunk[0], chunk[1] = seated[src], seated[dst]
        return edges

    @property
    def _edge_count(self) -> int:
        return _EDGES_PER_NODE * self.num_nodes if self.num_edges is None else self.num_edges

    def _check_memory(self) -> None:
        # Edges count twice: as drawn, and grouped by node in both directions.
        needed = self.num_nodes * (4 * self.num_features + 32) + 16 * self._edge_count
        memory = psutil.virtual_memory().total
        if needed > memory:
            raise UsageError(
                f"This graph needs {needed // 10**9:,} GB to generate and the machine has "
                f"{memory // 10**9:,} GB. Lower --data.num_nodes, --data.num_edges or "
                "--data.num_features."
            )

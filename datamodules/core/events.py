"""Edges as events: repeats stay apart, and each has an age."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from datamodules.core.graph import Graph

#: In units of the median event's age, so that neither the unit of time nor a stray date matters.
HALF_LIVES = (1 / 32, 1 / 8, 1 / 2, 2, np.inf)
#: For each half-life: events sent, events received, new partners, and how fresh the latest is.
ACTIVITY_WIDTH = 4 * len(HALF_LIVES)
_SMOOTHING_STEPS = 16


@dataclass(eq=False)
class Events:
    """Ages are counted back from the latest of these events.

    Attributes:
        signs: The random features that stand in where the nodes have none.
    """

    edges: np.ndarray
    times: np.ndarray
    num_nodes: int
    signs: np.ndarray | None = None

    @classmethod
    def of(cls, graph: Graph, only: np.ndarray | slice = slice(None)) -> "Events | None":
        if graph.edge_time is None:
            return None
        made = graph.features_from_edges and isinstance(graph.features, np.ndarray)
        signs = np.asarray(graph.features) if made else None
        return cls(graph.edges[:, only], graph.edge_time[only], graph.num_nodes, signs)

    def keeping(self, keep: np.ndarray) -> "Events":
        return replace(self, edges=self.edges[:, keep], times=self.times[keep])

    @cached_property
    def counts(self) -> np.ndarray:
        """Shape (nodes, half-lives, 4), as `ACTIVITY_WIDTH` lists them. Older events count less."""
        size, order = self.num_nodes, np.argsort(self.times, kind="stable")
        (sources, destinations), times = self.edges[:, order].astype(np.int64), self.times[order]
        ages = (times[-1:] - times).astype(np.float64)
        ages /= np.median(ages[ages > 0]) if ages.any() else 1
        pairs = np.minimum(sources, destinations) * size + np.maximum(sources, destinations)
        first = np.unique(pairs, return_index=True)[1]
        counts = np.zeros((size, len(HALF_LIVES), 4), np.float32)
        for half_life, own in zip(HALF_LIVES, counts.transpose(1, 2, 0), strict=True):
            weight = 0.5 ** (ages / half_life)
            for side, ends in enumerate((sources, destinations)):
                own[side] = np.bincount(ends, weight, size)
                own[2] += np.bincount(ends[first], weight[first], size)
                np.maximum.at(own[3], ends, weight.astype(np.float32))
        return counts

    @cached_property
    def places(self) -> np.ndarray:
        """The `signs`, smoothed until they tell of a node's group, and no longer of the node.

        A model would learn the signs themselves by heart, and with them who used to be active.
        The last quarter finds the groups that link to each other, and not among themselves.
        """
        assert self.signs is not None
        ones = np.ones(len(self.times), np.float32)
        links = scipy.sparse.csr_array((ones, self.edges), (self.num_nodes,) * 2)
        links = (links + links.T).sign()
        degrees, width = links.sum(axis=1), self.signs.shape[1]
        # The mean degree keeps small corners of the graph from taking over (Qin and Rohe, 2013).
        scale = scipy.sparse.diags_array((degrees + degrees[degrees > 0].mean()) ** -0.5)
        spread, trivial = scale @ links @ scale, scale @ degrees
        trivial /= np.linalg.norm(trivial)
        own = np.where(np.arange(width) < 0.75 * width, 0.3, -0.3).astype(np.float32)
        places = spread @ self.signs
        for _ in range(_SMOOTHING_STEPS):
            places = spread @ places + own * places
            places -= np.outer(trivial, trivial @ places)
            places /= np.linalg.norm(places, axis=0) + 1e-12
        return 3 * places / (np.linalg.norm(places, axis=1, keepdims=True) + 1e-6)

    def activity(self, nodes: np.ndarray) -> np.ndarray:
        """The features that a model gets of these nodes' events."""
        # With so small a floor, an event of long ago still differs from none.
        return (np.log(self.counts[nodes] + 0.003) / 3).reshape(len(nodes), ACTIVITY_WIDTH)

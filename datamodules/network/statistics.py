"""Figures that say what kind of graph this is."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Graph
from datamodules.core.target import Target

_CHUNK = 1 << 22


@dataclass(frozen=True)
class GraphStats:
    """All figures are of the edges as messages travel, after the direction is applied.

    Attributes:
        messages: Directed edges. An undirected edge counts once each way.
        degree: The least, median, mean and greatest number of messages that a node receives from
            other nodes.
        unreached: The share of nodes that receive none.
        feature_density: The share of feature values that are not zero.
        homophily: Among edges between two different labelled nodes, the share that join one class.
            For a numeric target, the correlation between the two ends.
    """

    messages: int
    self_loops: int
    degree: tuple[int, float, float, int]
    unreached: float
    feature_density: float
    homophily: float | None


def graph_stats(graph: Graph, adjacency: Adjacency) -> GraphStats:
    degree = np.diff(adjacency.indptr)
    for src, dst in _edge_chunks(adjacency):
        np.subtract.at(degree, dst[src == dst], 1)
    features = graph.features
    values = features if isinstance(features, np.ndarray) else features.data
    return GraphStats(
        messages=len(adjacency.cols),
        self_loops=len(adjacency.cols) - int(degree.sum()),
        degree=(int(degree.min()), float(np.median(degree)), degree.mean(), int(degree.max())),
        unreached=float(np.mean(degree == 0)),
        feature_density=int(np.count_nonzero(values)) / max(1, graph.num_nodes * features.shape[1]),
        homophily=homophily(graph.labels, adjacency) if graph.labels else None,
    )


def _edge_chunks(adjacency: Adjacency) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for start in range(0, len(adjacency.cols), _CHUNK):
        src = adjacency.cols[start : start + _CHUNK]
        positions = np.arange(start, start + len(src))
        yield src, np.searchsorted(adjacency.indptr, positions, side="right") - 1


def homophily(target: Target, adjacency: Adjacency) -> float | None:
    """Several targets have none together: take that of each."""
    labelled, same = target.labelled, 0
    if target.kind.several or not labelled.any():
        return None
    centre = target.values[labelled].mean(dtype=np.float64)
    # Sums of the products of (1, source's target, destination's target).
    moments = np.zeros((3, 3))
    for src, dst in _edge_chunks(adjacency):
        keep = labelled[src] & labelled[dst] & (src != dst)
        ends = np.stack([target.values[src[keep]], target.values[dst[keep]]])
        same += int(np.count_nonzero(ends[0] == ends[1]))
        terms = np.vstack([np.ones(ends.shape[1]), ends - centre])
        moments += terms @ terms.T
    count = moments[0, 0]
    if count == 0:
        return None
    if target.has_classes:
        return same / count
    covariance = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:]) / count
    spread = covariance[0, 0] * covariance[1, 1]
    return covariance[0, 1] / spread**0.5 if spread > 0 else None

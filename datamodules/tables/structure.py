"""Features for a graph that comes without any."""

import numpy as np
import pandas as pd
import pyarrow as pa

from datamodules.graphs.adjacency import Adjacency
from datamodules.tables.columns import Plan, standardised


def degree_profile(
    edges: np.ndarray, num_nodes: int, directed: bool, visible: np.ndarray | None = None
) -> np.ndarray:
    """Each node's log degree, and the mean, spread, least and greatest of its neighbours'.

    None depends on ids or on the graph's size, so they mean the same on another graph.
    With `visible`, only the edges between those nodes count.
    """
    if visible is not None:
        edges = edges[:, np.isin(edges, visible).all(0)]
    adjacency = Adjacency.build(edges, num_nodes, None, "undirected")
    degree = np.diff(adjacency.indptr)
    own = np.log1p(degree)
    theirs = own[adjacency.cols]
    joined = degree > 0
    starts = adjacency.indptr[:-1][joined]
    mean, square, least, greatest = np.zeros((4, num_nodes))
    mean[joined] = np.add.reduceat(theirs, starts) / degree[joined]
    least[joined] = np.minimum.reduceat(theirs, starts)
    greatest[joined] = np.maximum.reduceat(theirs, starts)
    square[joined] = np.add.reduceat(np.square(theirs, out=theirs), starts) / degree[joined]
    profile = [own, mean, np.sqrt((square - mean**2).clip(0)), least, greatest]
    if directed:
        profile += [np.log1p(np.bincount(side, minlength=num_nodes)) for side in edges]
    # Standardising would blow rounding errors up where all nodes are alike.
    return np.stack(profile, 1).round(5)


def standardised_profile(profile: np.ndarray, plans: list[Plan]) -> np.ndarray:
    return np.concatenate(list(map(standardised, profile.T, plans)), axis=1)


def id_signs(ids: pa.Array) -> np.ndarray:
    """64 random signs that follow from each id.

    Link prediction uses these in place of degrees, which would count the held-out edges.
    """
    hashes = pd.util.hash_array(ids.to_numpy(zero_copy_only=False), categorize=False)
    bits = np.unpackbits(hashes.astype("<u8").view(np.uint8).reshape(-1, 8), axis=1)
    return bits.astype(np.float32) * 2 - 1

"""Which graphs of a collection are the same, however their nodes are numbered."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse
from pandas.util import hash_array
from scipy.sparse.csgraph import connected_components

from datamodules.core.graph import Features

_MAX_ROUNDS = 32


def row_hashes(count: int, tables: Iterable[Features | None]) -> np.ndarray:
    """A number for each of `count` rows, which equal rows share."""
    hashes = np.zeros(count, np.uint64)
    for table in (each for each in tables if each is not None):
        if isinstance(table, np.ndarray):
            for column in table.reshape(count, -1).T if table.size else ():
                hashes = hash_array(hashes) + hash_array(column)
        else:
            cells = table.tocoo()
            each = hash_array(hash_array(cells.col.astype(np.int64)) + hash_array(cells.data))
            hashes = hash_array(hashes) + summed(each * (cells.data != 0), cells.row, count)
    return hashes


def summed(hashes: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """For each owner, a hash of its items that does not depend on their order."""
    sums = np.zeros(count, np.uint64)
    np.add.at(sums, owners, hashes)
    return sums


def first_alike(
    count: int,
    graph_of_node: np.ndarray,
    edges: np.ndarray,
    of_nodes: np.ndarray,
    of_edges: np.ndarray,
    directed: bool,
) -> np.ndarray:
    """For each graph, the first that Weisfeiler and Leman's test cannot tell from it.

    `of_nodes` and `of_edges` are the hashes of their features.
    """
    size, (sources, destinations) = len(graph_of_node), edges
    links = scipy.sparse.coo_array((np.ones(len(sources), bool), tuple(edges)), (size, size))
    part = connected_components(links, directed=False)[1]
    # The test alone takes one ring for two of half its size.
    colours, distinct = hash_array(of_nodes + hash_array(np.bincount(part)[part])), 0
    for _ in range(_MAX_ROUNDS):
        along = summed(hash_array(colours[sources] + of_edges), destinations, size)
        against = summed(hash_array(colours[destinations] + of_edges), sources, size)
        colours = hash_array(3 * colours + along + (hash_array(against) if directed else against))
        _, first, kind = np.unique(summed(colours, graph_of_node, count), True, True)
        if len(first) == count or distinct == (distinct := len(np.unique(colours))):
            break
    return first[kind]

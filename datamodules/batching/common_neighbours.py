"""The neighbours that both nodes of a pair have."""

from typing import NamedTuple

import numpy as np

from datamodules.batching import neighbours
from datamodules.batching.batch import Block, as_tensor
from datamodules.batching.walks import has_edges
from datamodules.core.adjacency import Adjacency
from datamodules.core.kernels import frozen
from datamodules.errors import UsageError

#: The neighbours that the search may read for one batch of pairs.
MAX_READ = 2**26


def without_links(adjacency: Adjacency, links: np.ndarray) -> Adjacency:
    """Without any edge between the two nodes of a row of `links`."""
    hidden = Adjacency.build(links.T, adjacency.num_nodes, None, "undirected")
    return adjacency.keeping(~has_edges(hidden, adjacency.edges().T))


def search_costs(undirected: Adjacency, pairs: np.ndarray) -> np.ndarray:
    """The search reads the neighbours of each pair's smaller node."""
    return (undirected.indptr[pairs + 1] - undirected.indptr[pairs]).min(axis=1)


def check_searchable(undirected: Adjacency, pairs: np.ndarray, remedy: str) -> None:
    if (count := search_costs(undirected, pairs).sum()) > MAX_READ:
        raise UsageError(
            f"Finding the common neighbours of {len(pairs):,} pairs would read {count:,} edges, "
            f"and the limit is {MAX_READ:,}. Lower {remedy}."
        )


class CommonNeighbours(NamedTuple):
    """Pair `i` has `nodes[indptr[i]:indptr[i + 1]]`, which never include its own two."""

    indptr: np.ndarray
    nodes: np.ndarray

    @classmethod
    def of(cls, undirected: Adjacency, pairs: np.ndarray) -> "CommonNeighbours":
        check_searchable(undirected, pairs, "--data.batch_size")
        sizes = undirected.indptr[pairs + 1] - undirected.indptr[pairs]
        smaller, larger = np.take_along_axis(pairs, sizes.argsort(axis=1), axis=1).T
        offsets, edges, _ = neighbours.choose_edges(
            frozen(undirected.indptr), smaller.astype(np.int64), -1, np.uint64(0)
        )
        near = undirected.cols[edges]
        own, other = (np.repeat(end, np.diff(offsets)) for end in (smaller, larger))
        shared = has_edges(undirected, np.stack([near, other], 1)) & (near != own) & (near != other)
        return cls(np.append(0, np.cumsum(shared))[offsets], near[shared])

    def block(self, outputs: np.ndarray) -> Block:
        """Leads to the pairs from the rows of an output that holds these nodes."""
        order = np.argsort(outputs, kind="stable")
        arrays = self.indptr, order[np.searchsorted(outputs, self.nodes, sorter=order)]
        indptr, cols = (as_tensor(array.astype(np.int32)) for array in arrays)
        return Block(indptr, cols, len(indptr) - 1, len(outputs))

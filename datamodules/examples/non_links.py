"""Draws, for a node, another one that it has no link to."""

import numpy as np
import scipy.sparse

from datamodules.core.adjacency import Adjacency


class Unlinked:
    """Uniform among the sorted `candidates`, and with no retries however many are linked."""

    def __init__(self, undirected: Adjacency, candidates: np.ndarray) -> None:
        links = Adjacency(undirected.indptr, undirected.cols).matrix()
        barred = (links + scipy.sparse.eye_array(undirected.num_nodes, format="csr"))[:, candidates]
        barred.sort_indices()
        sizes = np.diff(barred.indptr)
        self.candidates, self._starts = candidates, barred.indptr
        #: How many candidates each node can draw.
        self.choices = len(candidates) - sizes
        # For each barred candidate, the free ones before it. The node's number keeps these sorted.
        owners = np.repeat(np.arange(len(sizes)), sizes)
        free_before = barred.indices - (np.arange(barred.nnz) - barred.indptr[owners])
        self._keys = owners * len(candidates) + free_before

    def draw(self, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each of `nodes` must have some `choices`."""
        place = rng.integers(self.choices[nodes])
        keys = nodes.astype(np.int64) * len(self.candidates) + place
        skipped = np.searchsorted(self._keys, keys, "right") - self._starts[nodes]
        return self.candidates[place + skipped]

"""A whole graph's edges, grouped by the node that receives them."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from datamodules.core import kernels
from datamodules.core.events import Events
from datamodules.core.grouping import group_edges
from datamodules.errors import UsageError

DIRECTIONS = ("undirected", "forward", "reverse")
MAX_NODES = 2**31 - 1


@dataclass(eq=False)
class Adjacency:
    """Node `v` receives from `cols[indptr[v]:indptr[v + 1]]`, which is sorted.

    `indptr` is int64, `cols` int32, and `weight` float32 or `None` for all ones.

    With edge features or types, entry `e` stands for the edges `listed[slice(*spans[e])]`, which
    are numbered as they were read. There are several where an undirected graph merged them.
    """

    indptr: np.ndarray
    cols: np.ndarray
    weight: np.ndarray | None = None
    listed: np.ndarray | None = None
    spans: np.ndarray | None = None
    #: The same edges with their times, where it has all that arose before some time.
    events: Events | None = None

    @classmethod
    def build(
        cls,
        edges: np.ndarray,
        num_nodes: int,
        weight: np.ndarray | None = None,
        direction: str = "forward",
    ) -> "Adjacency":
        """From (2, edges) sources and destinations.

        With a direction, an edge listed twice counts twice. Undirected, each pair of nodes is
        joined once. Its weight is then the total in the heavier direction, so that repeats add up
        but listing an edge both ways does not double it.
        """
        if num_nodes > MAX_NODES:
            raise UsageError(f"A graph can have at most {MAX_NODES:,} nodes, not {num_nodes:,}.")
        if edges.size and not 0 <= edges.min() <= edges.max() < num_nodes:
            raise UsageError(f"An edge names a node outside 0 to {num_nodes - 1}.")
        given = np.zeros(0, np.float32) if weight is None else np.asarray(weight)
        if not 0 <= given.min(initial=0) <= given.max(initial=0) < np.inf:
            raise UsageError("Edge weights must be finite and not negative.")
        src, dst = np.asarray(edges[::-1] if direction == "reverse" else edges, dtype=np.int32)
        undirected = direction == "undirected"
        # Repeats add up before they are rounded.
        given = np.asarray(given, float if undirected and given.dtype != "f4" else np.float32)
        indptr, cols, weights = group_edges(src, dst, given, num_nodes, undirected)
        return cls(indptr, cols, None if weight is None else weights.astype("f4", copy=False))

    @classmethod
    def without_edges(cls, num_nodes: int) -> "Adjacency":
        return cls(np.zeros(num_nodes + 1, np.int64), np.zeros(0, np.int32))

    @property
    def num_nodes(self) -> int:
        return len(self.indptr) - 1

    def edges(self) -> np.ndarray:
        """Sources and destinations, shape (2, edges)."""
        rows = np.repeat(np.arange(self.num_nodes, dtype=np.int32), np.diff(self.indptr))
        return np.stack([self.cols, rows])

    def keeping(self, keep: np.ndarray) -> "Adjacency":
        """Only the edges whose entry in the mask `keep` is true."""
        indptr = kernels.kept_before(kernels.frozen(self.indptr), kernels.frozen(keep))
        weight, spans = (None if each is None else each[keep] for each in (self.weight, self.spans))
        return Adjacency(indptr, self.cols[keep], weight, self.listed, spans)

    def listed_edges(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the edges that these entries stand for, and how many each has."""
        assert self.listed is not None and self.spans is not None
        starts, stops = self.spans.take(entries, axis=0).T
        counts = stops - starts
        places = np.repeat(stops - np.cumsum(counts), counts)
        return self.listed[places + np.arange(len(places))], counts

    def matrix(self) -> scipy.sparse.csr_array:
        values = np.ones(len(self.cols), np.float32) if self.weight is None else self.weight
        return scipy.sparse.csr_array((values, self.cols, self.indptr), (self.num_nodes,) * 2)

    def checksum(self) -> str:
        arrays = (self.indptr, self.cols) + (() if self.weight is None else (self.weight,))
        return "-".join(f"{zlib.crc32(np.ascontiguousarray(array).data):08x}" for array in arrays)

    @cached_property
    def reverse(self) -> "Adjacency":
        turned = Adjacency.build(self.edges(), self.num_nodes, self.weight, "reverse")
        if self.spans is None:
            return turned
        spans = self.spans[np.argsort(self.cols, kind="stable")]
        return replace(turned, listed=self.listed, spans=spans)

    @cached_property
    def degrees(self) -> np.ndarray:
        """Per node: incoming and outgoing weight without self-loops, and the self-loop's."""
        weight = np.zeros(0, np.float32) if self.weight is None else self.weight
        return kernels.degrees(*map(kernels.frozen, (self.indptr, self.cols, weight)))

    @cached_property
    def degree_table(self) -> np.ndarray:
        """Per node, without self-loops: its edges in and out, then any weight in and out."""
        if self.weight is None:
            return self.degrees[:, :2]
        return np.hstack([Adjacency(self.indptr, self.cols).degree_table, self.degrees[:, :2]])

    def among(self, nodes: np.ndarray) -> "Adjacency":
        """Without any edge that touches another node."""
        shown = np.zeros(self.num_nodes, dtype=bool)
        shown[nodes] = True
        kept = self.keeping(shown[self.cols] & np.repeat(shown, np.diff(self.indptr)))
        kept.events = self.events and self.events.keeping(shown[self.events.edges].all(axis=0))
        return kept

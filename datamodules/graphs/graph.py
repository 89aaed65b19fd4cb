"""A graph as a data set reads it, before direction, scaling and batching."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

if TYPE_CHECKING:
    import pyarrow

Features: TypeAlias = np.ndarray | scipy.sparse.csr_array


class Split(NamedTuple):
    """Sorted int64 node numbers of each part."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    def not_held_out(self, num_nodes: int) -> np.ndarray:
        """The training nodes and those in no part."""
        return np.setdiff1d(np.arange(num_nodes), np.concatenate([self.val, self.test]))


@dataclass
class Graph:
    """Nodes are numbered from 0. Arrays may be read-only memory maps.

    Attributes:
        edges: Shape (2, edges), sources then destinations, as the source lists them.
        features: One row per node, dense or CSR.
        target: Integer classes with -1 for unlabelled nodes, or floats with NaN.
        edge_weight: One non-negative weight per edge.
        class_names: The name of each class number.
        split: The data set's own split. Without one, a seeded random split is drawn.
        node_ids: The user's id of each node, as text. Without them, ids are the node numbers.
        input_order: The node number of each of the user's rows, if the two orders differ.
        preprocessing: Plain values that the reader fitted. Checkpoints store them.
        notes: Lines that tell the user what was understood, shown before training.
    """

    edges: np.ndarray
    features: Features
    target: np.ndarray | None = None
    edge_weight: np.ndarray | None = None
    class_names: list[str] | None = None
    split: Split | None = None
    node_ids: "pyarrow.Array | None" = None
    input_order: np.ndarray | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def num_nodes(self) -> int:
        return self.features.shape[0]

    @property
    def has_classes(self) -> bool:
        return self.target is not None and self.target.dtype.kind in "iu"

    @property
    def labelled(self) -> np.ndarray:
        """Whether each node has a target."""
        if self.target is None:
            return np.zeros(self.num_nodes, dtype=bool)
        return self.target >= 0 if self.has_classes else ~np.isnan(self.target)

"""A graph as a data set reads it, before direction, scaling and batching."""

from dataclasses import InitVar, dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from datamodules.core.spec import Kinds, Vectors
from datamodules.core.summary import Summary
from datamodules.core.target import Target
from datamodules.core.target_kinds import TargetKind, labelled

if TYPE_CHECKING:
    import pyarrow

Features: TypeAlias = np.ndarray | scipy.sparse.csr_array
MAX_EDGE_FEATURES = 1024
_PER_EDGE = ("edge_weight", "edge_features", "edge_time", "edge_type", "edge_part")


def as_dense(rows: Features) -> np.ndarray:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def with_columns(rows: Features, more: np.ndarray) -> Features:
    """`rows` with `more` on their right. Sparse rows stay sparse."""
    if isinstance(rows, np.ndarray):
        return np.hstack([rows, more])
    return scipy.sparse.hstack([rows, scipy.sparse.csr_array(more)], format="csr")


class Split(NamedTuple):
    """Int64 node numbers of each part, sorted unless the order of the rows means nothing."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    def not_held_out(self, num_nodes: int, marked: np.ndarray | None = None) -> np.ndarray:
        """The training nodes and those in no part, without any that are `marked` as held out."""
        hidden = [self.val, self.test] + ([] if marked is None else [marked])
        return np.setdiff1d(np.arange(num_nodes), np.concatenate(hidden))


@dataclass
class Graph:
    """Nodes are numbered from 0. Arrays may be read-only memory maps.

    Attributes:
        edges: Shape (2, edges), sources then destinations, as the source lists them.
        features: One row per node, dense or CSR.
        target: Integer classes with -1 for unlabelled nodes, or floats with NaN. Several targets
            have a column each, and their classes are 0 and 1.
        edge_weight: One non-negative weight per edge.
        class_names: The name of each class number.
        split: The data set's own split. Without one, a seeded random split is drawn.
        node_ids: The user's id of each node, as text. Without them, ids are the node numbers.
        input_order: The node number of each of the user's rows, if the two orders differ.
        preprocessing: Plain values that the reader fitted. Checkpoints store them.
        notes: Lines that tell the user what was understood, shown before training.
        target_names: The name of each of several targets. By default y0, y1 and so on.
        label_classes: For each of several labels, the names of its classes 0 and 1.
        feature_sources: For each feature, the name of the user's column that it comes from.
        features_from_edges: Whether the nodes came without features, so that these are made from
            the edges or only hold a place.
        warnings: Sentences on what was dropped, or may have been misunderstood.
        held_out: The nodes marked for validation or test, where `split` lacks the unlabelled ones.
        summaries: The inputs in the user's own units, if those are not `features`. See `drift`.
        num_sources: With two kinds of node, how many are of the first, where all edges start.
            See `network.bipartite`.
        edge_time: When each edge arose, as a number that grows with time.
        dated: Whether those times are dates, as days since 1970.
        target_kind: What `target` means, if its type does not say, as with counts held as
            integers. The target is then converted. Read the kind from `kind`.
        edge_features: One dense row per edge.
        shown: Columns that say more about each row than its id, for the tables of results.
        bounds: For each amount in `target`, 1 if the truth is at least that, -1 if at most, or 0.
        edge_type: The number of each edge's relation, from 0.
        relation_names: The name of each of those numbers, by which a trained model knows them in
            other data. By default the numbers themselves.
        inverse_types: For each type of message, that of the opposite one. By default it is found
            from the edges. See `edge_types`.
        node_type, kinds: In a typed graph, the number of each node's kind, and what those are.
        featureless: In a typed graph, a mask of the nodes that are to get learned `vectors`.
        item_names: With two kinds of node, what a reader calls each of the second.
        edge_part: A given split of the links: for each edge, 0 to train on it, 1 to validate, 2 to
            test, or -1 if it only passes messages.
        non_links: Shape (3, pairs): the two nodes and the part of any that come with that split.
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
    target_names: list[str] | None = None
    label_classes: list[list[str]] | None = None
    feature_sources: list[str] | None = None
    features_from_edges: bool = False
    warnings: list[str] = field(default_factory=list)
    held_out: np.ndarray | None = None
    summaries: dict[str, Summary] | None = None
    target_kind: InitVar[TargetKind | None] = None
    edge_features: np.ndarray | None = None
    num_sources: int | None = None
    edge_time: np.ndarray | None = None
    shown: "dict[str, pyarrow.Array]" = field(default_factory=dict)
    bounds: np.ndarray | None = None
    edge_type: np.ndarray | None = None
    relation_names: list[str] | None = None
    inverse_types: list[int] | None = None
    node_type: np.ndarray | None = None
    kinds: Kinds = field(default_factory=Kinds)
    featureless: np.ndarray | None = None
    vectors: Vectors = field(default_factory=Vectors)
    item_names: "pyarrow.Array | None" = None
    edge_part: np.ndarray | None = None
    non_links: np.ndarray | None = None
    dated: bool = False

    def __post_init__(self, target_kind: TargetKind | None) -> None:
        if self.target is not None and target_kind is not None:
            self.target = target_kind.stored(self.target)

    def with_edges(self, which: np.ndarray) -> "Graph":
        """With only the edges that these numbers, or this mask, choose."""
        held = {name: getattr(self, name) for name in _PER_EDGE}
        taken = {name: each[which] for name, each in held.items() if each is not None}
        return replace(self, edges=self.edges[:, which], **taken)

    def with_more_edges(self, other: "Graph") -> "Graph":
        """`other` must say as much of its edges as this does."""
        held = [name for name in ("edges", *_PER_EDGE) if getattr(self, name) is not None]
        parts = {name: (getattr(self, name), getattr(other, name)) for name in held}
        both: Any = {name: np.concatenate(two, int(name == "edges")) for name, two in parts.items()}
        return replace(self, **both)

    @property
    def num_nodes(self) -> int:
        return self.features.shape[0]

    @property
    def num_edge_features(self) -> int:
        return 0 if self.edge_features is None else self.edge_features.shape[1]

    @property
    def labels(self) -> Target | None:
        """The target with its names."""
        if self.target is None:
            return None
        return Target(
            self.target, self.class_names, self.target_names, self.label_classes, self.bounds
        )

    @property
    def labelled(self) -> np.ndarray:
        """Whether each node has a target."""
        return np.zeros(self.num_nodes, bool) if self.target is None else labelled(self.target)

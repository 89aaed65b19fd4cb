"""A graph's tables as loading leaves them, with every row in its node's or edge's place."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from datamodules.core import pieces
from datamodules.errors import UsageError
from datamodules.sources.table_graph.bipartite import NodeKind
from datamodules.sources.table_graph.membership import RawGraphs
from datamodules.sources.table_graph.nodes import Numbering
from datamodules.tables.columns.selection import Choice
from datamodules.tables.columns.tokens import Tokens
from datamodules.tables.files.table import counted, quoted
from datamodules.tables.raw import RawTable


@dataclass
class RawGraph:
    """Attributes:
    nodes: With two kinds of node, it has the cells of the kind that has the target.
    edges: The edges' features, and any labels of theirs.
    unused: The other columns of the edge table.
    kinds: Both kinds of node, if there are two.
    graphs: The graphs, if the nodes fall into several.
    edge_type, relation_names, item_names: As in a `Graph`.
    """

    numbering: Numbering
    nodes: RawTable
    edges: RawTable
    edge_time: np.ndarray | None
    unused: list[str]
    notes: list[str]
    warnings: list[str]
    kinds: list[NodeKind] = field(default_factory=list)
    graphs: RawGraphs | None = None
    tokens: Tokens | None = None
    edges_have_dates: bool = False
    edge_part: np.ndarray | None = None
    edge_type: np.ndarray | None = None
    relation_names: list[str] | None = None
    item_names: pa.Array | None = None

    def without_weight_zero(self) -> "RawGraph":
        """An item that was shown and not clicked is no link, though both nodes stay."""
        old, table = self.numbering, self.edges.table
        if old.weight is None or (keep := old.weight > 0).all():
            return self
        if not keep.any():
            raise UsageError("Every weight is 0, so there is no link. Check --data.weight_column.")
        return replace(
            self,
            numbering=replace(old, edges=pieces.kept(old.edges, keep), weight=old.weight[keep]),
            edges=replace(self.edges, table=table and table.keeping(keep)),
            edge_time=None if self.edge_time is None else self.edge_time[keep],
            edge_type=None if self.edge_type is None else self.edge_type[keep],
            notes=[*self.notes, f"  no links: {counted(int((~keep).sum()), 'row')} of weight 0"],
        )

    @property
    def learns_vectors(self) -> bool:
        """Whether nodes without features get them. Those of held-out graphs would be untrained."""
        return self.edge_type is not None and self.graphs is None

    def nodes_have(self, name: str) -> bool:
        return self.nodes.has(name) or any(kind.has(name) for kind in self.kinds)

    def of_nodes(self, choice: Choice) -> Choice:
        """Without the names that only the edges or the graphs have."""

        def besides(other: RawTable, names: Choice) -> Choice:
            return names.only(lambda name: not other.has(name) or self.nodes_have(name))

        kinds = besides(self.edges, choice)
        choice = Choice(choice.features, choice.ignore, kinds.categorical, kinds.text)
        return besides(self.graphs, choice) if self.graphs else choice

    def node_column(self, name: str) -> pa.Array:
        if not self.kinds:
            return self.nodes.text(name)
        if not self.nodes_have(name):
            raise UsageError(f"No node table has a column {quoted(name)}.")
        return pa.concat_arrays(
            [k.text(name) if k.has(name) else pa.nulls(k.size, pa.string()) for k in self.kinds]
        )

"""A `TableGraph` that holds many graphs, with a target for each graph or for each node."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from datamodules.collection import structure
from datamodules.core.graph import Graph, Split
from datamodules.edge_features import seen_in_training
from datamodules.errors import UsageError
from datamodules.sources.table_graph.membership import left_behind, number_graphs
from datamodules.tables.base import column_names
from datamodules.tables.columns.selection import Choice
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.reader import read_table
from datamodules.tables.files.table import Table, quoted

if TYPE_CHECKING:
    from datamodules.sources.table_graph.module import TableGraph


class ManyGraphs:
    """Attributes:
    of_node: Each node's graph, by number.
    per_graph: Whether the target is in the table of graphs.
    """

    def __init__(
        self, module: "TableGraph", graph_ids: pa.Array, nodes: Table | None, state: dict[str, Any]
    ) -> None:
        self.module, self.nodes, self.state = module, nodes, state
        self.table = table = None
        if module.graphs is not None:
            table = read_table(module.graphs, "graphs", module.dialect)
            self.table = table = table.with_header() if table.names is None else table
        self.per_graph = bool(module.fitted.packed) if module.fitted else table is not None
        if module.fitted is None and table is not None:
            self._check_target_is_in(table)
        self.rows, self.of_node, self.input_order = number_graphs(
            graph_ids, table, str(module.graph_column)
        )

    def read_rows(self, notation: Notation) -> Split | None:
        """Read the graphs' target, split and columns. Returns the split of their nodes."""
        module, table = self.module, self.table
        named = [
            column_names(each, table)
            for each in (module.features, module.ignore, module.categorical, module.text)
        ]
        features, *others = ([name for name in names if _has(table, name)] for names in named)
        choice = Choice(None if module.features is None else features, *others)
        targets = column_names(module.target, table)
        self._own = own = self.rows.read(module, targets, choice, self.state, notation)
        if own.split is None:
            return None
        return Split(*(np.flatnonzero(np.isin(self.of_node, part)) for part in own.split))

    def of_nodes(self, choice: Choice) -> Choice:
        """Without the columns that only the graphs have."""

        def kept(names: list[str]) -> list[str]:
            return [n for n in names if _has(self.nodes, n) or not _has(self.table, n)]

        features = None if choice.features is None else kept(choice.features)
        return Choice(features, kept(choice.ignore), kept(choice.categorical), kept(choice.text))

    def training_edges(self, union: Graph) -> np.ndarray:
        if self.per_graph and union.split is not None:
            seen = np.flatnonzero(np.isin(union.edges[0], union.split.train))
            if len(seen):
                return seen
        return seen_in_training(self.module, union)

    def finish(self, union: Graph) -> Graph:
        if not self.per_graph:
            return replace(union, shown={"graph_id": self.rows.ids.take(self.of_node)})
        own = replace(self._own, node_ids=self.rows.ids, input_order=self.input_order)
        graph = structure.holding(own, union, self.of_node)
        assert graph.packed is not None
        graph.warnings += left_behind(self.table, graph.packed.checksum(), graph.preprocessing)
        return graph

    def column(self, name: str) -> pa.Array:
        """A column of the table whose rows are predicted, by number."""
        table = self.rows.table if self.per_graph else self.nodes
        if table is None:
            raise UsageError(f"No table has a column {quoted(name)}.")
        return table.column(table.require(name, "this command")).text.combine_chunks()

    def _check_target_is_in(self, table: Table) -> None:
        for name in column_names(self.module.target, table):
            if not _has(table, name) and _has(self.nodes, name):
                raise UsageError(
                    f"The target {quoted(name)} is a node column, and {table.origin} serves only "
                    "a target per graph. Leave --data.graphs out, or move the target there."
                )


def _has(table: Table | None, name: str) -> bool:
    return table is not None and table.find(name) is not None

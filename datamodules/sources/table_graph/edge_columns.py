"""Edge columns as features, through the encoders of node columns."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from datamodules.core import drift
from datamodules.core.graph import Graph
from datamodules.edge_features import MAX_EDGE_FEATURES
from datamodules.errors import UsageError
from datamodules.sources.table_graph.edges import EdgeList
from datamodules.sources.table_graph.nodes import Numbering
from datamodules.tables.columns.kinds import Plan, encode_column, fit_column
from datamodules.tables.columns.summaries import summary_of
from datamodules.tables.columns.text import fit_text
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.limits import check_memory
from datamodules.tables.files.table import Column, folded, quoted

_FEWER = "Name fewer columns in --data.edge_features, or merge rare categories."


@dataclass
class EdgeFeatureMaker:
    """`columns` have a row for each of the graph's edges."""

    columns: list[Column]
    notation: Notation

    @classmethod
    def of(cls, edges: EdgeList, numbering: Numbering, notation: Notation) -> "EdgeFeatureMaker":
        if numbering.kept is None:
            return cls(list(edges.features), notation)
        kept = np.flatnonzero(numbering.kept)
        return cls([_taking(column, kept) for column in edges.features], notation)

    def has(self, name: str) -> bool:
        return any(folded(column.name) == folded(name) for column in self.columns)

    def fit(self, seen: np.ndarray, categorical: Iterable[str], text: Iterable[str]) -> list[Plan]:
        """`seen` are the edges that training sees, and the names may include node columns."""
        categorical, text = set(map(folded, categorical)), set(map(folded, text))
        return [
            fit_text(column, seen, self.notation)
            if folded(column.name) in text
            else fit_column(column, seen, folded(column.name) in categorical, self.notation)
            for column in self.columns
        ]

    def add_to(self, graph: Graph, plans: list[Plan]) -> Graph:
        blocks, notes, summaries = [], [], dict(graph.summaries or {})
        for column, plan in zip(self.columns, plans, strict=True):
            block, role = encode_column(column, plan, self.notation)
            blocks.append(block)
            notes.append(f"  {quoted(column.name)}: {role}")
            # A sample can look ambiguous where its whole column, which has been read, does not.
            with suppress(UsageError):
                if plan.get("std") != 0:
                    sample = _taking(column, drift.spread_out(len(column.rows)))
                    summaries[f"Edge column {plan['name']!r}"] = summary_of(
                        sample, plan, self.notation
                    )
        count, widths = graph.edges.shape[1], [block.shape[1] for block in blocks]
        if (width := sum(widths)) > MAX_EDGE_FEATURES:
            raise UsageError(
                f"The edges have {width:,} features, {max(widths):,} of them from column "
                f"{quoted(plans[np.argmax(widths)]['name'])}, and the limit is "
                f"{MAX_EDGE_FEATURES:,}. {_FEWER}"
            )
        check_memory(8 * count * width, f"{width:,} features for {count:,} edges", _FEWER)
        dense = [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
        return replace(
            graph,
            edge_features=np.concatenate(dense, axis=1, dtype=np.float32),
            summaries=summaries,
            notes=[*graph.notes, f"Edge features: {width:,}", *notes],
        )


def _taking(column: Column, rows: np.ndarray) -> Column:
    return replace(column, values=column.values.take(rows), rows=column.rows[rows])

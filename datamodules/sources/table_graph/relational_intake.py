"""Requests to a `TableGraph` that is read as linked tables, in the columns of its own files."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from datamodules.sources.database.intake import DatabaseIntake
from datamodules.sources.table_graph.relational import EDGES, ENDS, ID, NODES, TIME, WEIGHT
from datamodules.tables.files.table import Table
from datamodules.tables.intake import has_rows


class RelationalIntake(DatabaseIntake):
    @cached_property
    def keywords(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self._places)

    @cached_property
    def _places(self) -> dict[str, tuple[str, dict[str, str]]]:
        """For each keyword, its table and the user's names for the columns that are renamed."""
        encoding: Any = self.encoding
        ids, own = encoding.id_columns or [encoding.id_column], encoding.edge_columns
        tables = [NODES] if NODES in self.tables else ["sources", "destinations"]
        nodes = zip(("nodes", "destination_nodes"), tables, ids, strict=False)
        names = {ENDS[0]: own.source, ENDS[1]: own.destination, TIME: own.time}
        if EDGES in self.tables and WEIGHT in encoding.tables[EDGES].example():
            names[WEIGHT] = own.weight
        return {keyword: (table, {ID: name}) for keyword, table, name in nodes if name} | {
            "edges": (EDGES, {inner: name for inner, name in names.items() if name})
        }

    def given(self, inputs: Mapping[str, Any]) -> dict[str, Table]:
        found = {}
        for keyword in (keyword for keyword in inputs if has_rows(inputs[keyword])):
            (name, columns), table = self._places[keyword], self.table(inputs[keyword], keyword)
            cells = [table.columns[table.require(x, "a new row")] for x in columns.values()]
            names = [*columns, *(table.names or ())]
            found[name] = replace(table, names=names, columns=cells + table.columns)
        return found

    def examples(self) -> dict[str, Any]:
        frames = super().examples()["rows"]
        if EDGES not in frames:
            ends = (self.raw.tables[x].text(ID)[0].as_py() for x in self.raw.edges[0][1:3])
            frames[EDGES] = pd.DataFrame([dict(zip(ENDS, ends, strict=True))])
        return {
            keyword: pd.DataFrame({columns.get(x, x): cells for x, cells in frames[table].items()})
            for keyword, (table, columns) in self._places.items()
        }

"""Requests to a `list(...)` question. With new rows or another time, it is read anew."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Needs
from datamodules.sources.database.intake import DatabaseIntake
from datamodules.sources.database.module import Database
from datamodules.sources.database.new_rows import NewRows
from datamodules.sources.database.rows import Rows
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column, Table, matches
from datamodules.tables.intake import Limits


class ListIntake(DatabaseIntake):
    data: Database

    def __init__(self, data: Database, needs: Needs, limits: Limits) -> None:
        super().__init__(data, needs, limits)
        self.computes_once, self._schema = True, data._schema()

    def some_ids(self) -> list[str]:
        return self.rows.own_ids.take(self.data.rounds("predict")[0].users[:2]).to_pylist()

    def joined(self, inputs: Mapping[str, Any]) -> tuple[GraphDataModule, list[str]]:
        self.limits.check_neighbourhood(self.data.graph.edges.shape[1])
        new = NewRows(self.raw, self.tables, given := self.given(inputs))
        tables = {
            name: replace(each, source=self._appended(name, new.tables.get(name)))
            for name, each in self._schema.tables.items()
        }
        at = str(inputs.get("at", self.data.at))
        data = self.data_with(schema=self._schema._replace(tables=tables), at=at)
        data.provenance.refuse(data.dataset.report.doubts)
        rows, order = np.unique(self.concerned(new, given), return_inverse=True)
        return data, new.ids(self.target, rows).take(order).to_pylist()

    def _appended(self, name: str, new: Rows | None) -> Table:
        """The table as it was loaded, whatever has become of its file, and then its new rows."""
        old, names = self.raw.tables[name].table, self.tables[name].names
        rows, cells = old.rows, old.columns[: len(names)]
        if new is not None:
            rows = np.append(rows, rows.max() + new.table.rows)
            both = ((old.column(n), new.table.column(n)) for n in range(len(names)))
            cells = [_stacked(*each, new.notation) for each in both]
        return replace(old, names=names, columns=cells, rows=rows)


def _stacked(old: Column, new: Column, notation: Notation) -> pa.ChunkedArray:
    if pa.types.is_floating(new.values.type) and matches(new.text, r"\.").any():
        # As text, their point might be read as a mark between thousands.
        numbers = pa.array(notation.numbers(old), pa.float64(), from_pandas=True)
        old = replace(old, values=pa.chunked_array([numbers]))
    if not pa.types.is_string(old.values.type):
        with suppress(pa.ArrowException):
            return pa.chunked_array(old.values.chunks + new.values.cast(old.values.type).chunks)
    return pa.chunked_array(old.text.chunks + new.text.chunks)

"""The data module for a table of molecules."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa

from datamodules.core.graph import Graph
from datamodules.core.nouns import about_graphs
from datamodules.errors import UsageError, check_version
from datamodules.sources.table_graph.nodes import node_ids
from datamodules.tables.base import LabelledTables, column_names
from datamodules.tables.columns.selection import Choice
from datamodules.tables.columns.values import Notation, check_marks
from datamodules.tables.files.reader import Dialect, check_encoding, read_table
from datamodules.tables.files.table import Column, Table, counted, folded, quoted
from datamodules.tables.graph_rows import GraphRows

# The command line reads the annotations at run time, and there a table is only ever a path.
if TYPE_CHECKING:
    Source: TypeAlias = Any
else:
    Source = str

_QUOTED = 3


class Molecules(LabelledTables):
    """A table with a SMILES string in each row. It needs the extra `chem`.

    Args:
        file: The table, in CSV, TSV, Parquet or .xlsx. In Python, also a data frame.
        smiles: The column of SMILES. By default the one that has smiles in its name.
        target: The column to predict, or several joined by commas. An empty cell is a gap.
        id_column: A column of ids. By default rows are numbered from 0.
        features: Other columns to use as features of the whole molecule. By default none.
        categorical: Those of them to treat as categories, whatever they hold.
        descriptors: Add RDKit's descriptors of the whole molecule, such as weight and logP.
        split_column: A column that holds train, val or test.
        delimiter: The character between cells. By default it is detected.
        encoding: The table's encoding, such as utf-8, cp1252 or utf-16.
        decimal: The decimal mark: a point or a comma.
        thousands: The mark between thousands, if numbers have one.
        missing: Values that mean a missing feature or label, besides an empty cell.
    """

    splits = ("random", "column", "kfold", "scaffold")
    path_arguments = ("file",)

    def __init__(
        self,
        file: Source | None = None,
        smiles: str | None = None,
        target: str | list[str] | None = None,
        id_column: str | None = None,
        features: list[str] | str | None = None,
        categorical: list[str] | str | None = None,
        descriptors: bool = False,
        split_column: str | None = None,
        delimiter: str | None = None,
        encoding: str = "utf-8",
        decimal: str = ".",
        thousands: str | None = None,
        missing: list[str] | str | None = None,
        **kwargs: Any,
    ) -> None:
        self.split_column = split_column
        super().__init__(**kwargs)
        if find_spec("rdkit") is None:
            raise UsageError("Molecules needs RDKit, an extra: pip install 'gnn-zoo[chem]'.")
        if file is None:
            raise UsageError("Molecules needs a table. Pass its path as --data.file.")
        if self.direction != "undirected":
            raise UsageError("Bonds have no direction. Leave --data.direction out.")
        check_marks(decimal, thousands)
        self.file, self.smiles, self.target, self.id_column = file, smiles, target, id_column
        self.features, self.categorical, self.descriptors = features, categorical, descriptors
        self.delimiter, self.encoding = delimiter, check_encoding(encoding)
        self.decimal, self.thousands, self.missing = decimal, thousands, missing

    def default(self, option: str) -> Any:
        return 0.1 if option in ("val_size", "test_size") else super().default(option)

    def read(self) -> Graph:
        from datamodules.sources.molecules import chemistry

        state = self._stored()
        table = self._table()
        index = self._smiles_index(table, state)
        column, taken = table.column(index), {index: "SMILES"}
        ids = self._ids(table, taken)
        targets = column_names(self.target, table)
        if self.fitted is None:
            # Before the slow part.
            for name in targets:
                table.require(name, "--data.target")
            state["smiles"] = column.name
            state["descriptors"] = chemistry.descriptor_names() if self.descriptors else []
        smiles = column.text.combine_chunks()
        labelled = bool(targets) and all(table.find(name) is not None for name in targets)
        packed, descriptors, scaffolds = chemistry.parse(
            smiles, state["descriptors"], labelled and self.split == "scaffold"
        )
        assert packed.blank is not None
        unread = _unread(column, packed.blank, self.fitted is None)
        categorical = column_names(self.categorical, table)
        choice = Choice(column_names(self.features, table) + categorical, [], categorical, [])
        notation = Notation(self.decimal, self.thousands, None, tuple(column_names(self.missing)))
        rows = GraphRows(table, taken, smiles.fill_null(""), packed.blank, scaffolds)
        graph = rows.read(self, targets, choice, state, notation)
        if descriptors is not None:
            own = graph.feature_sources != [""]
            graph.features = np.hstack([graph.features] * own + [descriptors])
            graph.feature_sources = (graph.feature_sources or []) * own + state["descriptors"]
            graph.notes.insert(0, f"  and {len(state['descriptors'])} descriptors")
        graph.packed, graph.node_ids, graph.shown = packed, ids, {"smiles": smiles}
        graph.notes[:0] = [f"{packed.describe()}, from {table.origin}", *table.skipped()]
        graph.warnings += unread
        return graph

    def node_column(self, name: str) -> pa.Array:
        table = self._table()
        return table.column(table.require(name, "this command")).text.combine_chunks()

    def _stored(self) -> dict[str, Any]:
        from datamodules.sources.molecules.chemistry import VERSION

        if self.fitted is None:
            return {"format_version": VERSION}
        if "smiles" not in self.fitted.preprocessing:
            raise UsageError("The model was not trained on molecules. Give it data like its own.")
        check_version(self.fitted.preprocessing, "The model's preprocessing", VERSION)
        return dict(self.fitted.preprocessing)

    def _table(self) -> Table:
        table = read_table(self.file, "file", Dialect(self.delimiter, self.encoding, self.decimal))
        table = table.with_header() if table.names is None else table
        if len(table) == 0:
            raise UsageError(f"{table.origin} is empty below its header. It needs a molecule.")
        return table

    def _smiles_index(self, table: Table, state: dict[str, Any]) -> int:
        if self.smiles is not None:
            return table.require(self.smiles, "--data.smiles")
        for name in (state.get("smiles"), "smiles"):
            if (index := table.find(name)) is not None:
                return index
        found = [n for n, name in enumerate(table.names or ()) if "smiles" in folded(name)]
        if len(found) != 1:
            names = ", ".join(map(quoted, (table.names or [])[:20]))
            raise UsageError(
                f"Name the column of SMILES with --data.smiles. The first row of {table.origin} "
                f"must name its columns, and it has {names}."
            )
        return found[0]

    def _ids(self, table: Table, taken: dict[int, str]) -> pa.Array | None:
        if self.id_column is None:
            return None
        index = table.locate(self.id_column, "--data.id_column")
        taken.setdefault(index, "id")
        try:
            return node_ids(table.column(index))
        except UsageError as error:
            raise UsageError(about_graphs(str(error))) from None


def _unread(column: Column, blank: np.ndarray, training: bool) -> list[str]:
    """The warning about SMILES that do not parse. So many that it is another column, an error."""
    if not blank.any():
        return []
    rows = np.flatnonzero(blank)
    cells = ((column.values[row].as_py(), column.rows[row]) for row in rows[:_QUOTED].tolist())
    shown = ", ".join(f"{quoted(text or '')} in row {row}" for text, row in cells)
    sentence = (
        f"{column.origin}: {len(rows):,} of the {counted(len(blank), 'value')} of "
        f"{quoted(column.name)} cannot be read as SMILES, such as {shown}."
    )
    if blank.all() or (training and blank.mean() > 0.5):
        raise UsageError(f"{sentence} Check --data.smiles.")
    return [f"{sentence} Their rows are not trained on or scored, and get empty predictions."]

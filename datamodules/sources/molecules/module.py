"""The data module for a table of molecules."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from datamodules.batching.dataset import Dataset
from datamodules.batching.structure import Structure
from datamodules.collection.repeats import row_hashes
from datamodules.collection.structure import Collection
from datamodules.errors import UsageError
from datamodules.tables.base import LabelledTables, Source, column_names
from datamodules.tables.columns.ids import node_ids
from datamodules.tables.columns.selection import Choice
from datamodules.tables.columns.values import Notation, check_marks
from datamodules.tables.encoder import TableEncoder
from datamodules.tables.files.reader import Dialect, check_encoding
from datamodules.tables.files.table import Column, Table, counted, folded, matches, quoted
from datamodules.tables.graph_rows import encode_graph_rows, speaking_of_graphs
from datamodules.tables.labels import Encoding
from datamodules.tables.raw import RawTable
from datamodules.tables.split_column import in_own_order

_QUOTED = 3


class MoleculeEncoding(Encoding):
    """`smiles` is the column's name, and `graph_columns` encodes the others."""

    smiles: str | None = None
    descriptors: list[str] = Field(default_factory=list)
    detailed_atoms: bool = False
    graph_columns: TableEncoder | None = None


class Molecules(LabelledTables):
    """A table with a SMILES string in each row. It needs the extra `chem`.

    Args:
        file: A table in CSV, TSV, Parquet or .xlsx, a .smi file or an SD file. In Python, also a
            data frame or a list of SMILES.
        smiles: The column of SMILES. By default the one with smiles in its name or its cells.
        target: The column to predict, or several joined by commas. An empty cell is a gap.
        id_column: A column of ids. By default rows are numbered from 0.
        features: Other columns to use as features of the whole molecule. By default none.
        categorical: Those of them to treat as categories, whatever they hold.
        descriptors: Add RDKit's descriptors of the whole molecule, such as weight and logP.
        split_column: A column that holds train, val or test.
        delimiter: The character between cells. By default it is detected.
        encoding: The table's encoding, such as utf-8, cp1252 or utf-16.
        decimal: The decimal mark: a point or a comma. By default the cells decide.
        thousands: The mark between thousands, if numbers have one.
        missing: Values that mean a missing feature or label, besides an empty cell.
        group_repeats: Keep the repeats of a molecule in one part, whatever the order of the rows.
            Without it, rows are split as they stand, as in MoleculeNet.
        detailed_atoms: Give each atom its chirality (R or S), a mark for a rare element, and its
            shares of logP, refractivity and polar surface.
    """

    splits = ("random", "column", "kfold", "scaffold")
    path_arguments = ("file",)
    shapes = (Collection,)
    intake = f"{__package__}.intake:MoleculeIntake"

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
        encoding: str | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        missing: list[str] | str | None = None,
        group_repeats: bool = True,
        detailed_atoms: bool = True,
        **kwargs: Any,
    ) -> None:
        self.split_column, self.group_repeats = split_column, group_repeats
        self.detailed_atoms = detailed_atoms
        super().__init__(**kwargs)
        if find_spec("rdkit") is None:
            raise UsageError("Molecules needs RDKit, an extra: pip install 'gnn-zoo[chem]'.")
        if file is None:
            raise UsageError("Molecules needs a table. Pass its path as --data.file.")
        check_marks(decimal, thousands)
        self.file, self.smiles, self.target, self.id_column = file, smiles, target, id_column
        self.features, self.categorical, self.descriptors = features, categorical, descriptors
        self.delimiter, self.encoding = delimiter, check_encoding(encoding)
        self.decimal, self.thousands, self.missing = decimal, thousands, missing

    @classmethod
    def idle_options(cls, shapes: Sequence[type[Structure]] | None = None) -> set[str]:
        return super().idle_options(shapes) | {"direction"}  # Bonds have none.

    def default(self, option: str) -> Any:
        return 0.1 if option in ("val_size", "test_size") else super().default(option)

    def read(self) -> Dataset:
        from datamodules.sources.molecules import chemistry

        refusal = "The model was not trained on molecules. Give it data like its own."
        encoding = self._encoding(MoleculeEncoding, chemistry.VERSION, {"smiles"}, refusal)
        table = self._table()
        index = self.smiles_index(table, encoding.smiles)
        column, taken = table.column(index), {index: "SMILES"}
        ids = self._ids(table, taken)
        smiles, targets = column.text.combine_chunks(), column_names(self.target, table)
        notation = Notation(self.decimal, self.thousands, None, tuple(column_names(self.missing)))
        notation = encoding.remembering(notation)
        raw = RawTable(table=table, notation=notation, taken=taken, ids=smiles.fill_null(""))
        if self.fitted is None:
            # Before the slow part.
            for name in targets:
                table.require(name, "--data.target")
            encoding.smiles, encoding.grouped = column.name, self.group_repeats
            encoding.descriptors = chemistry.descriptor_names() if self.descriptors else []
            if self.detailed_atoms:  # Unset, it leaves the digests of stored runs as they were.
                encoding.detailed_atoms = True
        by_scaffold = self.split == "scaffold" and bool(targets) and all(map(raw.has, targets))
        with speaking_of_graphs():
            target = self.read_target(raw, targets, encoding)
        # Keys tell which rows a model has learnt from. That matters only to rows in a split.
        parted = self.split_column or encoding.split_column
        keyed = self.fitted is None or target is not None or bool(parted and raw.has(parted))
        graphs, descriptors, scaffolds, keys = chemistry.parse(
            smiles, encoding.descriptors, by_scaffold, encoding.detailed_atoms, keyed
        )
        assert graphs.blank is not None
        unread = _unread(column, graphs.blank, self.fitted is None)
        repeats = None
        if encoding.grouped and keys is not None:
            raw.ids, repeats = keys, row_hashes(raw.size, [keys.to_numpy(zero_copy_only=False)])
        categorical = column_names(self.categorical, table)
        choice = Choice(column_names(self.features, table) + categorical, (), categorical)

        with speaking_of_graphs():
            target = target and target.without(graphs.blank)
            labels = self.read_split(
                raw, target, encoding, scaffolds=scaffolds, repeats=repeats, named=choice.named
            )
            if encoding.graph_columns is None:
                train = labels.training_rows(raw.size)
                encoding.graph_columns = TableEncoder.fit(raw, choice, train)

        graph = encode_graph_rows(raw, labels, encoding.graph_columns)
        graph.preprocessing = encoding.plain()
        if descriptors is not None:
            own = graph.feature_sources != [""]
            graph.features = np.hstack([graph.features] * own + [descriptors])
            graph.feature_sources = (graph.feature_sources or []) * own + encoding.descriptors
            graph.notes.insert(0, f"  and {len(encoding.descriptors)} descriptors")
        graph.node_ids, graph.shown = ids, {"smiles": smiles}
        graph.notes[:0] = [f"{graphs.describe()}, from {table.origin}", *table.skipped()]
        graph.warnings += unread
        if graph.split is not None and graph.target is not None:
            written = smiles.fill_null("").to_numpy(zero_copy_only=False)
            ties = graph.target, row_hashes(raw.size, [graph.features, written])
            train = in_own_order(graph.split.train, repeats, *ties)
            graph.split = graph.split._replace(train=train)
        dataset = Dataset.of(graph, Collection(graphs))
        dataset.rows.blank, dataset.rows.keys = graphs.blank, keys
        return dataset

    def node_column(self, name: str) -> pa.Array:
        return RawTable(table=self._table()).text(name)

    def _table(self) -> Table:
        from datamodules.sources.molecules.files import read_molecules

        table = read_molecules(self.file, Dialect(self.delimiter, self.encoding, self.decimal))
        if len(table) == 0:
            raise UsageError(f"{table.origin} is empty below its header. It needs a molecule.")
        return table

    def smiles_index(self, table: Table, remembered: str | None, named: bool = True) -> int:
        """Without `named`, the table need not have the column that the argument names."""
        if named and self.smiles is not None:
            return table.require(self.smiles, "--data.smiles")
        for name in (remembered, "smiles"):
            if (index := table.find(name)) is not None:
                return index
        found = [n for n, name in enumerate(table.names or ()) if "smiles" in folded(name)]
        if not found:
            found = [n for n in range(len(table.columns)) if _holds_smiles(table.column(n))]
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
        with speaking_of_graphs():
            return node_ids(table.column(index))


def _holds_smiles(column: Column) -> bool:
    """Single letters, such as N for no, are SMILES too."""
    from datamodules.sources.molecules.parsing import is_smiles

    cells = column.values.drop_null()[:20].to_pylist() if column.values.type == "string" else []
    return 2 * sum(len(cell) > 2 and is_smiles(cell) for cell in cells) > len(cells)


def _unread(column: Column, blank: np.ndarray, training: bool) -> list[str]:
    """The warning about SMILES that do not parse. If training would lose many, an error."""
    if not blank.any():
        return []
    rows = np.flatnonzero(blank)
    cells = ((column.values[row].as_py(), column.rows[row]) for row in rows[:_QUOTED].tolist())
    shown = ", ".join(f"{quoted(text or '')} in row {row}" for text, row in cells)
    sentence = (
        f"{column.origin}: {len(rows):,} of the {counted(len(blank), 'value')} of "
        f"{quoted(column.name)} cannot be read as SMILES, such as {shown}."
    )
    if matches(column.text.filter(blank), r"^\S*>\S*>").mean() > 0.5:
        raise UsageError(
            f"{sentence} They are reactions. Give one molecule in each row, such as the product, "
            "or several joined by points."
        )
    if blank.all() or (training and len(rows) > min(len(blank) / 2, max(5, len(blank) / 20))):
        raise UsageError(f"{sentence} Check --data.smiles, or correct or remove those rows.")
    return [f"{sentence} Their rows are not trained on or scored, and get empty predictions."]

"""The data module for a knowledge graph."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.base import GraphDataModule
from datamodules.batching.structure import Structure
from datamodules.core.wants import LINKS
from datamodules.errors import UsageError
from datamodules.examples.triples import PARTS, KnowledgeGraph, distinct
from datamodules.sources.triples.layout import places_of, with_any_header
from datamodules.tables.base import Source, column_names
from datamodules.tables.columns.ids import find_words
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.reader import Dialect, check_encoding, existing_file, read_table
from datamodules.tables.files.table import Table, as_mask, counted, quoted
from datamodules.tables.split_column import names_parts, split_from_column

_OPTIONS = {"task", "split", "split_index", "split_seed", "val_size", "test_size", "batch_size"}
_OPTIONS |= {"negatives", "fanout", "accept_drift", "all_new", "allow_unused"}
_OPTIONS |= {"adapt", "scaling", "log_target"}  # Every run stores a value for these.


class Triples(GraphDataModule):
    """A knowledge graph: facts of a head, a relation and a tail, in tables or N-Triples.

    Args:
        train: The triples to learn from, in CSV, TSV, Parquet, .xlsx or .nt. In Python, also a
            data frame. A column that says train, val or test splits them.
        val: The validation triples. By default a share of `train` is held out.
        test: The test triples, likewise.
        columns: The names or positions of the head, the relation and the tail, joined by commas.
            By default the header or the cells decide.
        header: Whether the first row of each file names its columns. By default it is detected.
        delimiter: The character between cells. By default it is detected.
        encoding: The files' encoding, such as utf-8, cp1252 or utf-16.
    """

    path_arguments = PARTS
    usual_task: str = "completion"

    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        columns: list[str] | str | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if self.task is None or self.wants == LINKS:
            self._take_task(self.usual_task)
        if train is None:
            raise UsageError("Triples needs a file of triples. Pass its path as --data.train.")
        self.train, self.val, self.test, self.header = train, val, test, header
        self.columns = None if columns is None else column_names(columns)
        if self.columns is not None and not len(self.columns) == len({*self.columns}) == 3:
            raise UsageError("--data.columns takes three: the head, the relation and the tail.")
        self.delimiter, self.encoding = delimiter, check_encoding(encoding)

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.delimiter, self.encoding)

    @classmethod
    def idle_options(cls, shapes: Sequence[type[Structure]] | None = None) -> set[str]:
        return (super().idle_options([Structure]) | Structure.options) - _OPTIONS

    @property
    def notes(self) -> list[str]:
        return self.dataset.report.notes  # Triples of one pair are not merged, as edges are.

    def read(self) -> KnowledgeGraph:
        if not self.wants.triples:
            raise UsageError(
                f"Triples are completed, by a model such as ComplEx, and cannot serve {self.task}. "
                "For other tasks, give them to TableGraph, with --data.relation_column."
            )
        notes: list[str] = []
        (heads, relations, tails), part = self._rows(notes)
        if self.refits or (self.fitted and self.fitted.origin.refitted):
            part[:] = 0
        if not (trained := part == 0).any():
            raise UsageError("The split column of --data.train marks no triple as train.")
        ends, ids = _numbered(pa.concat_arrays([heads, tails]), np.tile(trained, 2))
        learnt = self.fitted.relation_names if self.fitted else []
        types, names = _numbered(relations, trained, learnt)
        triples = np.column_stack([*ends.reshape(2, -1), types])
        first = distinct(triples, part)
        repeated = np.bincount(part, minlength=3) - np.bincount(part[first], minlength=3)
        triples, part = triples[first], part[first]
        seen = (triples < [len(ids), len(ids), len(learnt or names)]).all(axis=1)
        graph = KnowledgeGraph(
            triples[part == 0, :2].T,
            np.zeros((len(ids), 0), np.float32),
            node_ids=ids,
            features_from_edges=True,
            featureless=np.ones(len(ids), bool),
            edge_type=triples[part == 0, 2].astype(np.int32),
            relation_names=names.to_pylist(),
            inverse_types=np.roll(np.arange(2 * len(names)), len(names)).tolist(),
            preprocessing={"triples": int((part == 0).sum())},
            notes=notes,
        )
        sizes = f"{len(ids):,} entities, {counted(len(names), 'relation')}"
        notes.append(f"{sizes} and {counted(graph.edges.shape[1], 'triple')} in --data.train")
        for number, stage in enumerate(PARTS):
            if count := repeated[number]:
                where = "this part or an earlier one" if number else "this part"
                notes.append(f"  {stage}: left out {counted(count, 'triple')} already in {where}")
            if number and ((own := part == number).any() or count):
                graph.given[stage], graph.unseen[stage] = triples[own & seen], (own & ~seen).sum()
                self._check_given(stage, graph)
        return graph

    def _check_given(self, stage: str, graph: KnowledgeGraph) -> None:
        if len(graph.given[stage]) == 0:
            raise UsageError(
                f"No {stage} triple can be scored: each stands in an earlier part, or has an "
                f"entity or relation that training lacks. Check --data.{stage} and --data.columns."
            )
        if getattr(self, f"{stage}_size") != self.default(f"{stage}_size"):
            raise UsageError(f"The {stage} triples are given. Leave --data.{stage}_size out.")

    def _rows(self, notes: list[str]) -> tuple[list[pa.Array], np.ndarray]:
        """All files' heads, relations and tails, and the number of each row's part."""
        first, usual, texts, parts = None, None, [], []
        for number, stage in enumerate(PARTS):
            if (source := getattr(self, stage)) is None:
                continue
            if is_path := isinstance(source, str | os.PathLike):
                existing_file(source, f"--data.{stage}")
            table = read_table(source, "triples", self.dialect)
            table = table if is_path else replace(table, origin=f"the {stage} table")
            table = with_any_header(table, self.header, self.columns or (), first)
            if len(table) == 0:
                raise UsageError(f"{table.origin} has a header, and no triple.")
            places = places_of(table, self.columns or (), usual)
            table, part = _with_parts(table, places, number)
            columns = [table.column(place) for place in places]
            for column in columns:
                column.refuse(as_mask(column.values.is_null()), "is empty. Complete the triple.")
            roles = "head {}, relation {}, tail {}".format(*(quoted(c.name) for c in columns))
            notes += [f"{table.origin}: {counted(len(table), 'row')}; {roles}", *table.skipped()]
            texts.append([column.text.combine_chunks() for column in columns])
            parts.append(part)
            first, usual = first or table, usual or places
        return list(map(pa.concat_arrays, zip(*texts, strict=True))), np.concatenate(parts)


def _with_parts(table: Table, places: list[int], number: int) -> tuple[Table, np.ndarray]:
    """Each row's part is that of its file, unless a column of the training file says otherwise."""
    for column in (table.column(n) for n in range(len(table.columns)) if n not in places):
        if number == 0 and column.values.type == pa.string() and names_parts(column.values):
            split = split_from_column(column, None, Notation())[0]
            remarks = (*table.remarks, f"split by column {quoted(column.name)}")
            table = replace(table.taking(np.concatenate(split)), remarks=remarks)
            return table, np.repeat(range(3), list(map(len, split)))
    return table, np.full(len(table), number)


def _numbered(
    text: pa.Array, trained: np.ndarray, learnt: Sequence[str] = ()
) -> tuple[np.ndarray, pa.Array]:
    """Each cell's number, and the names: `learnt`, then training's. Others get higher numbers."""
    names = pc.unique(text.filter(trained)).sort()
    if learnt:
        names = pc.unique(pa.concat_arrays([pa.array(learnt), names]))
    numbers = find_words(text, names).astype(np.int64)
    others = text.filter(numbers < 0).dictionary_encode()
    numbers[numbers < 0] = len(names) + others.indices.to_numpy()
    return numbers, names

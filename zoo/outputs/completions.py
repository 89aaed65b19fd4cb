"""What `zoo predict` writes for triples: the scores of whole ones, and the best ends of others."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from datamodules.errors import UsageError
from datamodules.examples.triples import PARTS, HeldOutTriples
from datamodules.sources.triples.layout import named_places
from datamodules.tables.files.formats import TRIPLE
from datamodules.tables.files.reader import Dialect, existing_file, read_table
from datamodules.tables.files.table import Table, among, as_mask, quoted
from datamodules.tables.id_index import IdIndex
from zoo.decoders import TripleDecoder
from zoo.outputs.links import DEFAULT_TOP_K, MAX_ROWS
from zoo.outputs.triples import Answers, scorer

_FORM = "Give each row a head, a relation and a tail, of which one end may be empty."


class Facts:
    """The known triples, indexed once for any number of queries."""

    def __init__(self, triples: HeldOutTriples) -> None:
        self.triples, rows = triples, triples.data.dataset.rows
        self.ids = rows.own_ids.cast(pa.string()) if rows.ids is None else rows.ids
        self.entities = IdIndex(self.ids)
        self.relations = pa.array(triples.data.spec.relation_names or ["link"])
        # An ignored relation keeps its name, but its vector has learnt nothing.
        self.learnt = np.unique(triples.parts.train[:, 2])
        self.answers = Answers(triples.queries(triples.edges), len(self.ids))
        keys = self._keys(np.concatenate(triples.parts))
        order = keys.argsort(kind="stable")
        self._sorted = keys[order]
        self._parts = np.repeat(range(3), list(map(len, triples.parts)))[order]

    def parts(self, asked: np.ndarray) -> pa.Array:
        """The part that each triple stands in, if any."""
        places = self._sorted.searchsorted(keys := self._keys(asked), "right") - 1
        unknown = self._sorted[places] != keys
        return pa.array(PARTS).take(pa.array(self._parts[places], mask=unknown))

    def _keys(self, triples: np.ndarray) -> np.ndarray:
        return (triples[:, 2] * len(self.ids) + triples[:, 0]) * len(self.ids) + triples[:, 1]


@torch.no_grad()
def completion_table(
    decoder: TripleDecoder, vectors: Tensor, facts: Facts, source: Any, top_k: int | None
) -> pa.Table:
    """A row for each whole triple of `source`, and `top_k` for each with an empty end."""
    triples, ids = facts.triples, facts.ids
    asked, count = _read(source, facts), min(top_k or DEFAULT_TOP_K, len(vectors))
    is_open = asked.min(axis=1) < 0
    if is_open.sum() * count > MAX_ROWS:
        raise UsageError(f"The answers exceed the limit of {MAX_ROWS:,} rows. Lower --top_k.")
    # Each query has a row of `count` places, and a whole triple fills only its first.
    scores = np.full((len(asked), count), -np.inf, vectors.numpy().dtype)
    ends = np.zeros(scores.shape, np.int64)
    for_tails, for_heads = np.split(triples.queries(asked), 2)
    queries = np.where(asked[:, :1] < 0, for_heads, for_tails)
    score, waiting = scorer(decoder, vectors), np.flatnonzero(is_open)
    for some, known in facts.answers.blocks(queries[waiting]):
        block, (rows, waiting) = score(some), np.split(waiting, [len(some)])
        block[known] = -torch.inf
        scores[rows], ends[rows] = block.topk(count)
    scores[~is_open, 0] = decoder.of_triples(vectors, torch.from_numpy(asked[~is_open]))
    row, rank = np.nonzero(scores != -np.inf)
    answered, was_given = np.where(asked[row] < 0, ends[row, rank, None], asked[row]), ~is_open[row]
    texts = ids.take(answered[:, 0]), facts.relations.take(answered[:, 2]), ids.take(answered[:, 1])
    return pa.table(
        dict(zip(TRIPLE, texts, strict=True))
        | {"predicted": pa.array(np.where(asked[row, 0] < 0, "head", "tail"), mask=was_given)}
        | {"rank": pa.array(rank + 1, mask=was_given), "score": scores[row, rank]}
        | {"split": facts.parts(answered)}
    )


def _read(source: Any, facts: Facts) -> np.ndarray:
    """Rows of head, tail and relation, with -1 for the end that is asked for."""
    if isinstance(source, str | os.PathLike):
        existing_file(source, "--pairs")
    names = facts.relations
    try:
        table, places = _laid_out(read_table(source, "triples", Dialect()), names)
    except UsageError:  # It may need the delimiter or the encoding of the training files.
        dialect = getattr(facts.triples.data, "dialect", Dialect())
        table, places = _laid_out(read_table(source, "triples", dialect), names)
    asked = np.full((len(table), 3), -1)
    for end, place in enumerate(places[::2]):
        if place is not None:
            column = table.column(place)
            asked[:, end] = facts.entities.find(column.text.fill_null("").to_pylist())
            empty = as_mask(column.values.is_null()) | among(column.text, ["?"])
            column.refuse((asked[:, end] < 0) & ~empty, "is no entity of the training triples.")
    assert places[1] is not None
    column = table.column(places[1])
    asked[:, 2] = IdIndex(names).find(column.text.fill_null("").to_pylist())
    column.refuse(~np.isin(asked[:, 2], facts.learnt), "is no relation of the training triples.")
    column.refuse(asked[:, :2].max(axis=1) < 0, f"has neither end. {_FORM}")
    return asked


def _laid_out(table: Table, names: pa.Array) -> tuple[Table, list[int | None]]:
    """The table without its header, and the places of its head, relation and tail."""
    for title in table.titles:
        if among(names, title).any():  # A first row with an empty end looks like a title.
            raise UsageError(f"{table.origin} needs the header head,relation,tail.")
    if table.names is None and not among(names, table.row(0)).any():
        table = table.with_header() if named_places(table.row(0))[1] is not None else table
    places = named_places(table.names or ())
    if places[1] is not None and (None not in places or len(table.columns) == 2):
        return table, places
    if len(table.columns) == 2:  # A column that is empty throughout is not read.
        asks_head, asks_tail = (among(table.column(n).text, names).all() for n in (0, 1))
        if asks_head and asks_tail:
            raise UsageError(f"{table.origin} needs the header head,relation,tail.")
        return table, [None, 0, 1] if asks_head else [0, 1, None]
    if len(table.columns) != 3:
        raise UsageError(f"{table.origin} starts with {quoted(table.row(0))}. {_FORM}")
    return table, [0, 1, 2]

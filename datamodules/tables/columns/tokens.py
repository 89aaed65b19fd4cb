"""Sparse features from a map of node ids to token lists."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from datamodules.core import drift
from datamodules.core.summary import Summary
from datamodules.errors import UsageError
from datamodules.tables.columns.base import summary_of_labels
from datamodules.tables.columns.ids import find_ids, find_words
from datamodules.tables.files.reader import existing_file
from datamodules.tables.files.table import counted, quoted

_SHAPE = 'It must map each node id to a list of tokens, as in {"a": ["red", 7], "b": []}.'


@dataclass(frozen=True)
class Tokens:
    """`words[i]` belongs to the node `ids[owner[i]]`."""

    origin: str
    ids: pa.Array
    owner: np.ndarray
    words: pa.Array

    def vocabulary(self, nodes: pa.Array) -> list[str]:
        """The tokens that `nodes` have."""
        theirs = (find_ids(self.ids, nodes) >= 0)[self.owner]
        return pc.unique(self.words.filter(theirs)).sort().to_pylist()

    def encode(
        self, nodes: pa.Array, vocabulary: list[str]
    ) -> tuple[scipy.sparse.csr_array, list[str]]:
        """A 1 for each known token that a node has, and notes."""
        node = find_ids(self.ids, nodes)
        found = int((node >= 0).sum())
        if found == 0:
            raise UsageError(
                f"{self.origin} names none of the graph's nodes, such as {quoted(nodes[0])}. "
                "Give --data.tokens the file that belongs to this graph."
            )
        rows, columns = node[self.owner], find_words(self.words, pa.array(vocabulary, pa.string()))
        keep = (rows >= 0) & (columns >= 0)
        entries = (np.ones(keep.sum(), np.float32), (rows[keep], columns[keep]))
        matrix = scipy.sparse.csr_array(entries, (len(nodes), len(vocabulary)))
        matrix.data[:] = 1

        notes = [f"Tokens: {len(vocabulary):,} seen in training, from {self.origin}"]
        if unseen := int(((rows >= 0) & (columns < 0)).sum()):
            notes.append(f"  ignored {counted(unseen, 'use')} of other tokens")
        if found < len(nodes):
            notes.append(f"  no entry for {counted(len(nodes) - found, 'node')}")
        if found < len(node):
            notes.append(f"  ignored {counted(len(node) - found, 'id')} not in the graph")
        return matrix, notes

    def summary(self, nodes: pa.Array, vocabulary: list[str]) -> Summary:
        in_graph = find_ids(self.ids, nodes) >= 0
        uses = np.flatnonzero(in_graph[self.owner])
        found = summary_of_labels(self.words.take(uses[drift.spread_out(len(uses))]), vocabulary)
        missing = 1 - int(in_graph.sum()) / len(nodes)
        return found | {"entries": len(in_graph), "nodes": len(nodes), "missing": missing}


def read_tokens(source: Any) -> Tokens:
    """From a JSON file, which may be gzipped, or from a mapping."""
    if isinstance(source, Mapping):
        origin, entries = "the token map", tuple(source.items())
    else:
        path = existing_file(source, "--data.tokens")
        origin = str(path)
        try:
            with pa.input_stream(origin) as stream:
                # Pairs keep repeated ids, which a dict would hide. Tokens are text, as ids are.
                entries = json.loads(
                    stream.read(),
                    object_pairs_hook=tuple,
                    parse_int=str,
                    parse_float=lambda number: number.removesuffix(".0"),
                )
        except (ValueError, OSError, RecursionError) as error:
            raise UsageError(f"{origin} is not JSON in UTF-8: {error}. {_SHAPE}") from None
    if not isinstance(entries, tuple) or not entries:
        raise UsageError(f"{origin} {'is no map' if entries else 'is empty'}. {_SHAPE}")

    lists = list | tuple | set if isinstance(source, Mapping) else list
    lengths: dict[str, int] = {}
    words: list[str] = []
    for key, tokens in entries:
        name, tokens = str(key).strip(), [] if tokens is None else tokens
        if name in lengths:
            raise UsageError(f"{origin} has the duplicate id {quoted(name)}. Keep one entry.")
        if not isinstance(tokens, lists) or not all(
            isinstance(token, str | int | np.integer) for token in tokens
        ):
            raise UsageError(f"{origin}: id {quoted(name)} has {quoted(tokens)}. {_SHAPE}")
        lengths[name] = len(tokens)
        words += [str(token).strip() for token in tokens]
    owner = np.repeat(np.arange(len(lengths), dtype=np.int32), list(lengths.values()))
    try:
        return Tokens(origin, pa.array(list(lengths)), owner, pa.array(words, pa.string()))
    except UnicodeError as error:
        raise UsageError(f"{origin} holds broken text: {error}. Correct it.") from None

"""Hashes of a graph's files, which tell later whether one of them was left behind."""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import pieces
from datamodules.core.input_hashes import mixed, sketch, sketch_in_pieces
from datamodules.core.summary import Sketch, Summary
from datamodules.network.made_features import hashes
from datamodules.sources.table_graph.raw import RawGraph
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column, Table


def sketches(raw: RawGraph, own_node_file: bool) -> Summary:
    """`own_node_file`: whether the node table came apart from the edges."""
    ids, ends = _hashes(raw.numbering.ids), raw.numbering.edges
    edges = sketch_in_pieces(lambda rows: mixed(ids.take(ends[:, rows]).sum(0)), ends.shape[1])
    found = Summary(ids=sketch(ids)["sum"], edges=edges)
    if own_node_file and (table := raw.nodes.table) is not None:
        linked = np.flatnonzero(raw.numbering.degrees.any(0))
        found["nodes"] = _of_rows(table, np.arange(len(ids)), ids, raw.nodes.notation)
        found["linked"] = _of_rows(table, linked, ids[linked], raw.nodes.notation)
    if (tokens := raw.tokens) is not None:
        words = pc.dictionary_encode(tokens.words)
        owners = mixed(_hashes(tokens.ids))[tokens.owner]
        found["tokens"] = sketch(
            mixed(owners + _hashes(words.dictionary)[words.indices.to_numpy()])
        )
    return found


def _of_rows(table: Table, rows: np.ndarray, ids: np.ndarray, notation: Notation) -> Sketch:
    """Its items are whole columns, so that one changed column does not make it another file."""
    sample = table.taking(rows[ids <= 2**64 * 1000 // max(len(ids), 1001)])
    digests = [sketch(ids)["sum"], *(_digest(cells, notation) for cells in sample.columns)]
    return sketch(mixed(np.array(digests, np.uint64)))


def _hashes(texts: pa.Array) -> np.ndarray:
    parts = (texts[rows].to_numpy(zero_copy_only=False) for rows in pieces.slices(len(texts)))
    return np.concatenate(list(map(hashes, parts)))


def _digest(cells: pa.ChunkedArray, notation: Notation) -> int:
    if pa.types.is_nested(cells.type):
        return zlib.crc32(repr(cells[:20].to_pylist()).encode())
    labels = notation.labels(Column("", cells, "", np.zeros(0)))
    return zlib.crc32("\0".join(labels.fill_null("").to_pylist()).encode())

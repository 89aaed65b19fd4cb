"""What a graph's tables and tokens hold, in the terms that later files are compared in."""

import zlib
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import drift
from datamodules.core.input_hashes import INPUTS, mixed, sketch
from datamodules.errors import UsageError
from datamodules.network.made_features import hashes
from datamodules.sources.table_graph.bipartite import SideFeatures
from datamodules.sources.table_graph.features import FeatureMaker
from datamodules.tables.columns.ids import find_ids
from datamodules.tables.columns.summaries import of_labels, summary_of
from datamodules.tables.columns.tokens import Tokens
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column


def summarise(
    maker: FeatureMaker | SideFeatures, plan: dict[str, Any], own_node_file: bool
) -> dict[str, drift.Summary]:
    """`own_node_file`: whether the node table came apart from the edges."""
    if isinstance(maker, SideFeatures):
        return {
            f"{name} of the {side.kind}s": summary
            for side, own in zip(maker.sides, plan.get("sides", ()), strict=False)
            for name, summary in summarise(maker.maker(side), own, False).items()
        }
    found, ids = {}, maker.numbering.ids
    if maker.table is not None and plan["columns"]:
        table = maker.table.taking(drift.spread_out(len(ids)))
        for each in plan["columns"]:
            column = table.column(table.require(each["name"], "a feature"))
            # A sample can look ambiguous where its whole column, which has been read, does not.
            with suppress(UsageError):
                if each.get("std") != 0:
                    found[drift.column_name(each["name"])] = summary_of(
                        column, each, maker.notation
                    )
    if maker.tokens is not None and plan["vocabulary"]:
        found[drift.TOKENS] = _of_tokens(maker.tokens, ids, plan["vocabulary"])
    if own_node_file or maker.tokens is not None:
        found[INPUTS] = _sketches(maker, own_node_file)
    return found


def _of_tokens(tokens: Tokens, ids: pa.Array, vocabulary: list[str]) -> drift.Summary:
    in_graph = find_ids(tokens.ids, ids) >= 0
    uses = np.flatnonzero(in_graph[tokens.owner])
    summary = of_labels(tokens.words.take(uses[drift.spread_out(len(uses))]), vocabulary)
    sizes = {"entries": len(in_graph), "nodes": len(ids)}
    return summary | sizes | {"missing": 1 - int(in_graph.sum()) / len(ids)}


def _sketches(maker: FeatureMaker, own_node_file: bool) -> dict[str, Any]:
    ids, (sources, destinations) = _hashes(maker.numbering.ids), maker.numbering.edges
    found = {"ids": sketch(ids)["sum"], "edges": sketch(mixed(ids[sources] + ids[destinations]))}
    if own_node_file and maker.table is not None:
        # Its items are whole columns, so that one changed column does not make it another file.
        sample = maker.table.taking(np.flatnonzero(ids <= 2**64 * 1000 // max(len(ids), 1001)))
        digests = [found["ids"], *(_digest(cells, maker.notation) for cells in sample.columns)]
        found["nodes"] = sketch(mixed(np.array(digests, np.uint64)))
    if (tokens := maker.tokens) is not None:
        words = pc.dictionary_encode(tokens.words)
        owners = mixed(_hashes(tokens.ids))[tokens.owner]
        found["tokens"] = sketch(
            mixed(owners + _hashes(words.dictionary)[words.indices.to_numpy()])
        )
    return found


def _hashes(texts: pa.Array) -> np.ndarray:
    return hashes(texts.to_numpy(zero_copy_only=False))


def _digest(cells: pa.ChunkedArray, notation: Notation) -> int:
    if pa.types.is_nested(cells.type):
        return zlib.crc32(repr(cells[:20].to_pylist()).encode())
    labels = notation.labels(Column("", cells, "", np.zeros(0)))
    return zlib.crc32("\0".join(labels.fill_null("").to_pylist()).encode())

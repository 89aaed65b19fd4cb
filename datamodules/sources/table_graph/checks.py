"""Warnings about tables that can be read, but may not mean what the user thinks."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.sources.table_graph.edges import EdgeList
from datamodules.sources.table_graph.nodes import Numbering
from datamodules.tables.columns.selection import IGNORED, NOT_CHOSEN
from datamodules.tables.files.table import counted, matches, quoted

# Words in a line may name one kind of node, as in user and author.
_KINDS = (
    "user customer client member person people author actor student patient buyer seller reader "
    "viewer listener player visitor reviewer shopper employee account card uid",
    "item product movie film book song track album article paper post page video game app ad sku "
    "asin isbn recipe news document doc repo project question anime iid",
    "store shop merchant business company restaurant hotel venue place location poi",
    "tag category genre topic keyword word skill",
    "course class lesson event group club job",
    "drug compound chemical",
    "gene protein",
    "disease symptom",
    "artist band",
    "device ip",
)
_KIND = {word: kind for kind, words in enumerate(_KINDS) for word in words.split()}


def two_kinds_of_node(numbering: Numbering, edges: EdgeList, listed: bool) -> Iterator[str]:
    """Users and items that are both numbered from 1 would be merged. `listed`: by a node table."""
    ids, (sources, destinations) = numbering.ids, numbering.edges
    left, right = (np.bincount(side, minlength=len(ids)) for side in numbering.edges)
    sizes, shared = [np.count_nonzero(left), np.count_nonzero(right)], (left > 0) & (right > 0)
    if shared.sum() <= (min(sizes) / 2 if listed and not edges.bipartite else 0):
        return
    names = edges.source.name, edges.destination.name
    kinds = set(map(_kind, names))
    differ = edges.bipartite or (len(kinds) == 2 and None not in kinds)
    if not differ and not listed and min(sizes) >= 10 and max(sizes) >= 1.2 * min(sizes):
        # In a graph of one kind, no node has a loop or many have. Here they arise by chance.
        loops, by_chance = (
            (sources == destinations).sum(),
            left.astype(float) @ right / len(sources),
        )
        differ = (
            (len(kinds) == 2 or None in kinds)
            and by_chance / 4 <= loops <= 3 * by_chance + 3
            and all(_counted_from_one(ids.filter(side > 0)) for side in (left, right))
        )
    if differ:
        example = ids[int(shared.argmax())]
        yield (
            f"Columns {quoted(names[0])} ({sizes[0]:,} ids) and "
            f"{quoted(names[1])} ({sizes[1]:,} ids) look like different kinds of node, "
            f"but they share {counted(int(shared.sum()), 'id')}, and each of those is read as one "
            f"node. If {quoted(example)} means one thing on the left and another on the right, set "
            "--data.bipartite true."
        )


def _kind(name: str) -> int | None:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    forms = (form for word in words[::-1] for form in (word, re.sub(r"(s|id|name)$", "", word)))
    return next((_KIND[form] for form in forms if form in _KIND), None)


def _counted_from_one(ids: pa.Array) -> bool:
    if not matches(ids, r"^[0-9]{1,18}$").all():
        return False
    return len(ids) >= 0.9 * pc.max(ids.cast(pa.int64())).as_py()


def unused_columns(edge_columns: list[str], omitted: dict[str, str]) -> Iterator[str]:
    """`omitted` has the reason for each node column that is no feature."""
    if edge_columns:
        yield (
            f"The edges hold {', '.join(map(quoted, edge_columns[:10]))}, which the model does not "
            "use. Name them in edge_features or weight_column, or remove them."
        )
    for name, reason in omitted.items():
        if reason not in (IGNORED, NOT_CHOSEN):
            yield (
                f"The node column {quoted(name)} is left out ({reason}). "
                "If that is right, list it in --data.ignore."
            )

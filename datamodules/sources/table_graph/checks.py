"""Tables that can be read, but are too large, or may not mean what the user thinks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import pieces
from datamodules.questions import ask
from datamodules.sources.table_graph.edges import EdgeList
from datamodules.sources.table_graph.likely_ends import kind_of_node
from datamodules.sources.table_graph.nodes import Numbering
from datamodules.tables.columns.selection import IGNORED, NOT_CHOSEN
from datamodules.tables.files.limits import check_memory
from datamodules.tables.files.table import counted, matches, quoted


def check_edges_fit(edges: EdgeList, direction: str) -> None:
    """The estimate is on the low side: it counts the edges' ends, or else their adjacency."""
    listed = bool(edges.features) or edges.relation is not None
    per_message = 4 + 4 * (edges.weight is not None) + 8 * listed
    per_edge = max(8, per_message * (1 + (direction == "undirected")))
    if (count := len(edges.source.values)) > pieces.ROWS:
        what = f"The {count:,} edges of {edges.source.origin}"
        check_memory(per_edge * count, what, "Use fewer, or a machine with more memory.")


def ask_about_two_kinds(numbering: Numbering, edges: EdgeList, listed: bool) -> None:
    """Users and items that are both numbered from 1 would be merged. `listed`: by a node table."""
    ids, (sources, destinations) = numbering.ids, numbering.edges
    left, right = numbering.degrees
    sizes, shared = [np.count_nonzero(left), np.count_nonzero(right)], (left > 0) & (right > 0)
    if shared.sum() <= (min(sizes) / 2 if listed and not edges.bipartite else 0):
        return
    names = edges.source.name, edges.destination.name
    kinds = set(map(kind_of_node, names))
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
        ask(
            f"Columns {quoted(names[0])} ({sizes[0]:,} ids) and "
            f"{quoted(names[1])} ({sizes[1]:,} ids) look like different kinds of node, "
            f"but they share {counted(int(shared.sum()), 'id')}. Set --data.bipartite true if "
            f"{quoted(example)} means one thing on the left and another on the right, and "
            "false if not."
        )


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

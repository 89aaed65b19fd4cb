"""Turns links into relations that each lead one way, and hold only what is ever visible."""

from collections.abc import Iterator

import numpy as np

from datamodules.core.spec import Relation
from datamodules.relational.tables import ALWAYS, Links
from datamodules.sources.database.order import Order
from datamodules.sources.database.rows import Rows
from datamodules.sources.database.schema import Edges
from datamodules.sources.database.times import end_times


def visible_times(rows: Rows, until: float) -> np.ndarray:
    """When each row appears, or NaN if it never does."""
    if rows.times is None:
        return np.full(len(rows.table), ALWAYS)
    return rows.times if until == np.inf else np.where(rows.times < until, rows.times, np.nan)


def relate(
    tables: dict[str, Rows],
    edges: tuple[Edges, ...],
    times: dict[str, np.ndarray],
    until: float,
    order: Order | None,
) -> tuple[list[Relation], list[Links]]:
    """Each link gives a relation along it, and then one against it.

    Links of one time stand in this `order`, or else in that of their files.
    """
    names, relations, links = list(tables), list[Relation](), []
    for each, many, appears in sorted(_all_links(tables, edges), key=lambda link: link[0].name):
        own = None if each.times is None else np.where(each.times < until, each.times, np.nan)
        sides = (each.source, each.destination)
        for side in (0, 1):
            parent, child, found = sides[side], sides[1 - side], each.ends[1 - side]
            when = times[child][found] if own is None else np.maximum(own, times[child][found])
            if side and appears is not None:
                when = np.where(np.isnan(when), np.nan, np.minimum(when, appears))
            ties = None
            if order is not None:
                undated = not (when > ALWAYS).any() and len(found) > 0 and (many or side)
                ties = [
                    order.ranks[child][found],
                    *([order.shuffled(child)[found]] if undated else []),
                ]
            links.append(Links.build(each.ends[side], found, when, tables[parent].size, ties))
            relations.append(
                {
                    "name": f"{each.name}{', reversed' * side}",
                    "parent": names.index(parent),
                    "child": names.index(child),
                    "many": many or bool(side),
                    "back": len(relations) + 1 - 2 * side,
                }
            )
    return relations, links


def _all_links(
    tables: dict[str, Rows], edges: tuple[Edges, ...]
) -> Iterator[tuple[Edges, bool, np.ndarray | None]]:
    """With whether one source may have several, and when the row that it links to first sees it."""
    for name, rows in tables.items():
        for column, linked in rows.links.items():
            own, appears = np.flatnonzero(linked >= 0).astype(np.int32), None
            if rows.schema.joins:
                others = [t for c, t in end_times(rows, tables).items() if c != column]
                others += [np.full(rows.size, ALWAYS) if rows.own_times is None else rows.own_times]
                appears = np.max(others, axis=0)[own]
            elif rows.schema.is_part and column == rows.schema.time_from:
                appears = np.full(len(own), ALWAYS)
            ends = np.stack([own, linked[own]])
            yield Edges(f"{name}.{column}", name, rows.schema.links[column], ends), False, appears
    yield from ((each, True, None) for each in edges)

"""Turns links into relations that each lead one way, and hold only what is ever visible."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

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


class OneWay(NamedTuple):
    """The links of one relation: each of its `owners` sees the row `found` from the time `when`."""

    relation: Relation
    owners: np.ndarray
    found: np.ndarray
    when: np.ndarray

    @property
    def is_undated(self) -> bool:
        return self.relation["many"] and len(self.when) > 0 and not (self.when > ALWAYS).any()


def relate(
    tables: dict[str, Rows],
    edges: tuple[Edges, ...],
    times: dict[str, np.ndarray],
    until: float,
    order: Order | None,
) -> tuple[list[Relation], list[Links]]:
    """Links of one time stand in this `order`, or else in that of their files."""
    names, relations, links = list(tables), [], []
    for way in one_way_links(tables.values(), edges, tables, times, until):
        parent, child = names[way.relation["parent"]], names[way.relation["child"]]
        ties = order.ties(child, way.found, way.is_undated) if order else None
        links.append(Links.build(way.owners, way.found, way.when, tables[parent].size, ties))
        relations.append(way.relation)
    return relations, links


def one_way_links(
    linking: Iterable[Rows],
    edges: tuple[Edges, ...],
    tables: dict[str, Rows],
    times: dict[str, np.ndarray],
    until: float,
) -> Iterator[OneWay]:
    """Each column of links, and each kind of edge, gives a relation along it and one against it."""
    names, links = list(tables), sorted(_all_links(linking, edges, tables), key=lambda x: x[0].name)
    for number, (each, many, appears) in enumerate(links):
        own = None if each.times is None else np.where(each.times < until, each.times, np.nan)
        sides = (each.source, each.destination)
        for side in (0, 1):
            parent, child, found = sides[side], sides[1 - side], each.ends[1 - side]
            when = times[child][found] if own is None else np.maximum(own, times[child][found])
            if side and appears is not None:
                when = np.where(np.isnan(when), np.nan, np.minimum(when, appears))
            relation: Relation = {
                "name": f"{each.name}{', reversed' * side}",
                "parent": names.index(parent),
                "child": names.index(child),
                "many": many or bool(side),
                "back": 2 * number + 1 - side,
            }
            yield OneWay(relation, each.ends[side], found, when)


def _all_links(
    linking: Iterable[Rows], edges: tuple[Edges, ...], tables: dict[str, Rows]
) -> Iterator[tuple[Edges, bool, np.ndarray | None]]:
    """With whether one source may have several, and when the row that it links to first sees it."""
    for rows in linking:
        for column, linked in rows.links.items():
            own, appears = np.flatnonzero(linked >= 0).astype(np.int32), None
            if rows.schema.joins:
                others = [t for c, t in end_times(rows, tables).items() if c != column]
                others += [np.full(rows.size, ALWAYS) if rows.own_times is None else rows.own_times]
                appears = np.max(others, axis=0)[own]
            elif rows.schema.is_part and column == rows.schema.time_from:
                appears = np.full(len(own), ALWAYS)
            name, ends = rows.name, np.stack([own + rows.first, linked[own]])
            yield Edges(f"{name}.{column}", name, rows.schema.links[column], ends), False, appears
    yield from ((each, True, None) for each in edges)

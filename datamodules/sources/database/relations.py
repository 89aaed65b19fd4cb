"""Turns links into relations that each lead one way, and hold only what is ever visible."""

from collections.abc import Iterator

import numpy as np

from datamodules.core.spec import Relation
from datamodules.relational.tables import ALWAYS, Links
from datamodules.sources.database.rows import Rows, end_times
from datamodules.sources.database.schema import Edges
from datamodules.tables.files.table import counted


def visible_times(rows: Rows, until: float) -> np.ndarray:
    """When each row appears, or NaN if it never does."""
    if rows.times is None:
        return np.full(len(rows.table), ALWAYS)
    return rows.times if until == np.inf else np.where(rows.times < until, rows.times, np.nan)


def relate(
    tables: dict[str, Rows], edges: tuple[Edges, ...], times: dict[str, np.ndarray], until: float
) -> tuple[list[Relation], list[Links]]:
    """Each link gives a relation along it, and then one against it."""
    names, relations, links = list(tables), list[Relation](), []
    for each, many, appears in sorted(_all_links(tables, edges), key=lambda link: link[0].name):
        own = None if each.times is None else np.where(each.times < until, each.times, np.nan)
        sides = (each.source, each.destination)
        for side in (0, 1):
            parent, child, found = sides[side], sides[1 - side], each.ends[1 - side]
            when = times[child][found] if own is None else np.maximum(own, times[child][found])
            when = appears if side and appears is not None else when
            links.append(Links.build(each.ends[side], found, when, len(tables[parent].table)))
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
    """With whether one source may have several, and when a row that joins two is seen from here."""
    for name, rows in tables.items():
        for column, linked in rows.links.items():
            own, appears = np.flatnonzero(linked >= 0).astype(np.int32), None
            if rows.schema.joins:
                others = (t[own] for c, t in end_times(rows, tables).items() if c != column)
                appears = next(others, np.full(len(own), ALWAYS))
            ends = np.stack([own, linked[own]])
            yield Edges(f"{name}.{column}", name, rows.schema.links[column], ends), False, appears
    yield from ((each, True, None) for each in edges)


def doubts(tables: dict[str, Rows], target: str, relations: list[Relation]) -> Iterator[str]:
    """Sentences on rows that are hidden for want of a time, or visible for want of one."""
    names, reached = list(tables), [list(tables).index(target)]
    for table in reached:
        reached += {each["child"] for each in relations if each["parent"] == table} - {*reached}
    for name, rows in tables.items():
        if names.index(name) not in reached:
            yield f"No links lead from {target} to {name}, so that table is not used."
        elif rows.times is not None and (unknown := int(np.isnan(rows.times).sum())):
            alone = ", and such a row itself sees only tables without a time" * (name == target)
            count = counted(unknown, "row")
            yield f"{name} has {count} without a time. No other row sees one{alone}."
        elif rows.times is None and tables[target].times is not None:
            dated = (c for c, other in rows.schema.links.items() if tables[other].times is not None)
            if column := next(dated, None):
                yield (
                    f"{name} has no time, so every prediction sees all its rows, even those that "
                    f"link to later ones. If that tells the future, add `time: {{from: {column}}}`."
                )

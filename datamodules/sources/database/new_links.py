"""Puts the links of a request's rows among the old ones, where reading the files would."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.relational.growth import GrownLinks, Inserted, ends_among_old
from datamodules.relational.tables import scattered
from datamodules.sources.database.new_rows import NewRows
from datamodules.sources.database.order import Order
from datamodules.sources.database.relations import OneWay, one_way_links, visible_times
from datamodules.sources.database.rows import Rows


def grown_links(new: NewRows, fanout: list[int]) -> list[Any]:
    """Each relation's links."""
    raw, links = new.raw, list[Any](new.raw.links)
    appear, names = dict[str, Any](raw.appear), [each["name"] for each in raw.relations]
    for name, rows in new.tables.items():
        until = np.inf if name == raw.target.name else raw.end
        appear[name] = Inserted(appear[name], visible_times(rows, until))
    most = max(fanout) if min(fanout) > 0 else np.iinfo(np.int32).max
    for way in one_way_links(new.tables.values(), new.edges, new.whole, appear, raw.end):
        if (seen := ~np.isnan(way.when)).any():
            number = names.index(way.relation["name"])
            way = OneWay(way.relation, *(each[seen] for each in way[1:]))
            links[number] = _grown(new, number, way, appear, most)
    return links


def _grown(new: NewRows, number: int, way: OneWay, appear: dict[str, Any], most: int) -> GrownLinks:
    """Of one owner's links of one time, a batch takes the last `most`. Only those need an order."""
    raw, (relation, owners, found, when) = new.raw, way
    old, child = raw.links[number], list(raw.tables)[relation["child"]]
    capped = np.minimum(when, raw.cap)
    start, stop = (ends_among_old(old, owners, x) for x in (capped, np.nextafter(capped, np.inf)))
    groups = np.unique(np.stack([owners, np.maximum(start, stop - most), stop]), axis=1)
    tied = np.concatenate([np.arange(*group) for group in groups[1:].T])
    owners = np.append(groups[0].repeat(groups[2] - groups[1]), owners)
    rows, times = old.rows[tied], old.times[tied]
    when = np.append(np.where(times == raw.cap, appear[child][rows], times), when)
    found, ties = np.append(rows, found), []
    if raw.order is None:
        ties = [scattered(found)] * way.is_undated
    elif relation["many"] and len(set(zip(owners, when, strict=True))) < len(owners):
        distinct, index = np.unique(found, return_inverse=True)
        ties = _order_among(new, child, distinct).ties(child, index, way.is_undated)
    order = np.lexsort((*ties, when, owners))
    # Each new link goes before the next old one.
    before = np.minimum.accumulate(np.append(tied, stop)[order][::-1])[::-1][order >= len(tied)]
    order = order[order >= len(tied)]
    return GrownLinks(old, owners[order], found[order], np.minimum(when[order], raw.cap), before)


def _order_among(new: NewRows, name: str, rows: np.ndarray) -> Order:
    """Some sorted rows stand in the same order among themselves as in their whole table."""

    def named(table: str, rows: np.ndarray) -> Rows:
        return replace(new.raw.tables[table], ids=new.ids(table, rows), stamp=None)

    old, whole, order = new.raw.tables[name], new.whole[name], new.raw.order
    assert order is not None
    if old.ids is not None:
        return Order({name: named(name, rows)}, name, ())
    few, links = {}, {}
    for column, other in old.schema.links.items():
        parents = np.unique((linked := whole.links[column][rows])[linked >= 0])
        few[f"{name}.{column}"] = named(other, parents)
        links[column] = np.where(linked < 0, -1, parents.searchsorted(linked))
    earlier = old.table.taking(rows[rows < old.size])
    later = new.tables[name].table.taking(rows[rows >= old.size] - old.size)
    # Tied rows have the same time and links, however those are spelled.
    kept = [n for n, cells in enumerate(later.columns) if not pa.types.is_nested(cells.type)]
    kept = [
        n for n in kept if n not in old.taken and not pa.types.is_nested(earlier.columns[n].type)
    ]
    cells = [earlier.column(n).text.chunks + later.column(n).text.chunks for n in kept]
    names, columns = [earlier.column(n).name for n in kept], [pa.chunked_array(x) for x in cells]
    few[name] = Rows(
        name=name,
        schema=replace(old.schema, links={column: f"{name}.{column}" for column in links}),
        table=replace(earlier, names=names, columns=columns, rows=rows),
        links=links,
        times=None if old.times is None else whole.times[rows],
    )
    return Order(few, order.target, order.unseen)

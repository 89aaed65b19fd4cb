"""Whether a table of triples has a header, and which columns hold its head, relation and tail."""

import re
from collections.abc import Sequence
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.tables.files.table import Table, among, counted, folded, quoted

_NAMES = (
    "h|head|s|subj|subject|source|src|from|start|(e|entity|node)_?1",
    "r|rel|relation|relationship|p|pred|predicate|property|type|edge|label",
    "t|tail|o|obj|object|target|dst|destination|to|end|(e|entity|node)_?2",
)


def named_places(names: Sequence[str]) -> list[int | None]:
    """The place of the head, the relation and the tail, where exactly one name says so."""
    places = []
    for pattern in _NAMES:
        whole = f"({pattern})(_?(id|name|label|type|entity))?"
        found = [place for place, name in enumerate(names) if re.fullmatch(whole, folded(name))]
        exact = [place for place in found if re.fullmatch(pattern, folded(names[place]))]
        places.append((exact or found)[0] if len(exact or found) == 1 else None)
    return places


def with_any_header(
    table: Table, header: bool | None, columns: Sequence[str], first: Table | None
) -> Table:
    """`columns` are those that the user has named, and `first` is the training table, if read."""
    if table.names is not None:
        return table
    row, known = table.row(0), [table.keeping(~table.like_first_row()), *filter(None, [first])]
    if header is None:
        named = {*map(folded, row)} & {folded(name) for name in columns if not name.isdecimal()}
        header = bool(named) or (first is not None and row == first.names)
        if None not in (places := named_places(row)):
            # Even `source, type, target` is a triple, if other rows have that relation.
            place = cast(int, places[1])
            header = header or not among(known[0].columns[place], [row[place]]).any()
        if not header and not any(among(each, row).any() for t in known for each in t.columns):
            raise UsageError(
                f"{table.origin}: the first row, {quoted(', '.join(row))}, could be a header or a "
                "triple. Set --data.header to true or false."
            )
    return table.with_header() if header else table


def places_of(table: Table, columns: Sequence[str], usual: list[int] | None) -> list[int]:
    """The three columns: as given, by their names, as in the training table, or by their cells."""
    by_position = all(map(str.isdecimal, columns))
    if columns and (table.names or by_position or not usual):
        return [table.locate(name, "--data.columns") for name in columns]
    named = [place for place in named_places(table.names or ()) if place is not None]
    if len(named) == 3:
        return named
    if usual and max(usual) < len(table.columns):
        return usual
    if len(table.columns) == 3 and (relation := _relation_place(table)) is not None:
        head, tail = (place for place in range(3) if place != relation)
        return [head, relation, tail]
    raise UsageError(
        f"{table.origin} has {counted(len(table.columns), 'column')}, and does not show which hold "
        f"the head, the relation and the tail: {quoted(', '.join(map(str, table.row(0))))}. Give "
        "their names or positions, as in --data.columns 1,2,3."
    )


def _relation_place(table: Table) -> int | None:
    """Heads and tails have values in common, and relations are fewer than either."""
    values = [pc.unique(table.column(place).text) for place in range(3)]

    def likeness_of_others(place: int) -> float:
        others: list[pa.Array] = values[:place] + values[place + 1 :]
        shared = int(among(*others).sum())
        return shared / (sum(map(len, others)) - shared)

    alike = max((1, 0, 2), key=likeness_of_others)
    fewest = min((1, 0, 2), key=lambda place: len(values[place]))
    return alike if alike == fewest or (alike == 1 and likeness_of_others(1)) else None

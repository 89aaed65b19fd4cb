"""The names that tools give to an edge's two ends."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.sources.table_graph.likely_ends import FLAGS, ask_if_in_doubt, possible_ends
from datamodules.tables.columns.ids import share_among
from datamodules.tables.files.table import Column, Table, matches, quoted

_OPPOSITES = {
    "source": "target destination dest dst",
    "src": "dst dest tgt trg target",
    "from": "to",
    "start": "end",
    "origin": "destination dest",
    "head": "tail",
    "subject": "object",
    "sender": "receiver recipient",
    "caller": "callee",
    "payer": "payee",
    "follower": "followee followed",
    "citing": "cited",
    "node1": "node2",
    "id1": "id2",
    "u": "v",
    "i": "j",
}
#: These name other things as often, so they settle nothing once two columns stand before them.
_VAGUE = ("start", "head", "subject", "u", "i")
_TIME = r"^((19|20)\d\d|1\d{9}(\d{3})?|\d{1,4}[-/.]\d\d?[-/.]\d.*|\d\d?:\d\d.*)$"
_SAMPLE = 1000


def _parts(name: str) -> list[str]:
    """`FromNodeId`, `from_node_id` and Neo4j's `:START_ID(User)`, word by word."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r".*:(START|END)_ID.*", r"\1 id", name))
    return re.findall(r"[^\W_]+", re.sub(r"[_ ](?=[12]$)", "", name.lower()))


def named_pairs(names: list[str]) -> list[tuple[int, int]]:
    """The columns whose names differ as a source's does from a destination's, leftmost first."""
    parts = [tuple(_parts(name)) for name in names]
    pairs = [
        (source, parts.index(other))
        for source, words in enumerate(parts)
        for place, word in enumerate(words)
        for opposite in _OPPOSITES.get(word, "").split()
        if (other := (*words[:place], opposite, *words[place + 1 :])) in parts
    ]
    return sorted(pairs, key=sorted)


def likely_order(
    table: Table, free: list[int], ends: list[int | None], ids: pa.Array | None
) -> list[int]:
    """The `free` columns that may hold nodes, led by those that replace each `None` in `ends`."""
    names = table.names or []
    free = possible_ends(table, free, needed := ends.count(None))
    leading = [end for end in ends if end is not None] + free[:needed]
    for pair in named_pairs(names):
        rest = [index for index in pair if index in free]
        if len(rest) != needed or not set(pair) <= {*rest, *ends}:
            continue
        if set(pair) == set(leading) or _are_the_ends(table, pair, leading, ids):
            return rest + [index for index in free if index not in rest]
    if names and needed == 2 and len(free) > 2 and _numbers_the_rows(table, free[0]):
        if ids is not None and share_among(table, free[2], ids) < 1:
            return free
        raise UsageError(
            f"{table.origin}: column {quoted(names[free[0]])} counts the rows, so it could number "
            f"the edges or be where they start. {FLAGS}"
        )
    if len(free) > needed:
        ask_if_in_doubt(table, free[:needed], leading, free[needed:], ids)
    return free


def _are_the_ends(
    table: Table, pair: tuple[int, int], leading: list[int], ids: pa.Array | None
) -> bool:
    """Whether a pair that is named like endpoints outweighs the table's first two columns."""
    names = [table.column(index).name for index in pair]
    words = {*_parts(names[0])}
    plain = len(words - {"id", "node", "vertex"}) == 1
    if ids is not None:
        named, usual = (min(share_among(table, i, ids) for i in two) for two in (pair, leading))
        if max(named, usual) > 0.5 and abs(named - usual) > 0.5:
            return named > usual
    if set(pair) & set(leading):
        return True
    if words & {"from", "start"} and not words & {"id", "node"} and _hold_times(table, pair):
        return False
    if plain and (len(words) > 1 or names[0] == "_start" or not words & set(_VAGUE)):
        return True
    if named_pairs([table.column(index).name for index in leading]):
        return False
    first, second = (quoted(table.column(index).name) for index in leading)
    raise UsageError(
        f"{table.origin}: the edges could join {first} and {second}, or {quoted(names[0])} and "
        f"{quoted(names[1])}. {FLAGS}"
    )


def _first_cells(table: Table, index: int) -> pa.ChunkedArray:
    cells = table.columns[index][:_SAMPLE].drop_null()
    return pa.array([], pa.string()) if pa.types.is_nested(cells.type) else cells.cast(pa.string())


def _hold_times(table: Table, pair: tuple[int, int]) -> bool:
    return all(matches(_first_cells(table, index), _TIME).all() for index in pair)


def _numbers_the_rows(table: Table, index: int) -> bool:
    if not re.fullmatch(r"(?i)(edge|link|rel)?[ _]?(id|no|nr|#)?|x", table.column(index).name):
        return False
    cells = _first_cells(table, index).to_pylist()
    return len(cells) > 2 and any(
        cells == [str(start + row) for row in range(len(cells))] for start in (0, 1)
    )


def refuse_second_header(
    source: Column, destination: Column, edges: np.ndarray, added: pa.Array, places: np.ndarray
) -> None:
    """Refuse the header of a joined file that names or orders its columns in another way.

    `added` are the ids that only the edges mention, and `places` has, for each number in
    `edges`, its place among them or a negative one.
    """
    usual = "|".join(f"{word} {others}".replace(" ", "|") for word, others in _OPPOSITES.items())
    own = [name.lower() for name in (source.name, destination.name) if name[1:].strip("0123456789")]
    suspects = matches(added, rf"(?i)^\W?({usual})([ _]?(node|id)){{0,2}}$")
    suspects |= pc.is_in(pc.utf8_lower(added), pa.array(own, pa.string())).to_numpy(False)
    if suspects.sum() < 2:
        return
    hits = np.isin(places, np.flatnonzero(suspects))[edges]
    both = hits[0] & hits[1]
    if not both.any() or both.all() or (hits.any(0) & ~both).any():
        return
    cells = [str(column.values[int(both.argmax())]) for column in (source, destination)]
    if min(map(len, cells)) > 1 and not re.search(r"\d", "".join(cells)):
        source.refuse(
            both,
            f"and {quoted(cells[1])} look like the header of a second file. Give both files the "
            "same columns in the same order or, if these are nodes, list them in --data.nodes.",
        )

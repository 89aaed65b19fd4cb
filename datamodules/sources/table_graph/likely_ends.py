"""Which columns hold an edge's ends, where no names such as source and target say so."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import drift
from datamodules.questions import ask
from datamodules.tables.columns.ids import share_among
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.spool import taken
from datamodules.tables.files.table import ROW_NUMBERS, Column, Table, among, matches, quoted

FLAGS = "Set --data.source_column and --data.destination_column."
_NO_NODE = re.compile(r"(?i)weight|time(stamp)?|date(time)?|rating|amount|:type|relation")
_AMOUNT = re.compile(r"(?i)count|price|score|value|total|quantity|qty|minutes|duration|plays")
_ID = re.compile(r"(?i:(^|[\W_])(id|key|code|number|n[or]))$|[a-z](I[dD]|Key|Code|No)$")
_MEASURED = r"^(-?\d*[.,]\d*[1-9]\d*|\d\d?:\d\d(:\d\d)?)$"
_UNIX = r"^(9\d{8}|1\d{9})(\d{3})?(\.\d+)?$"
_SAMPLE = 5000
_ENOUGH_ROWS = 20
_MAX_RELATIONS = 50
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
_PEOPLE, _ITEMS = 0, 1


def kind_of_node(name: str) -> int | None:
    """The line of `_KINDS` that a column's name belongs to."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    forms = (form for word in words[::-1] for form in (word, re.sub(r"(s|id|name)$", "", word)))
    return next((_KIND[form] for form in forms if form in _KIND), None)


def possible_ends(table: Table, free: list[int], needed: int) -> list[int]:
    """Without row numbers, dates and amounts, as long as enough columns are left."""
    if len(free) <= needed:
        return free
    names = [table.column(index).name for index in free]
    others = [
        index
        for index, name in zip(free, names, strict=True)
        if not (_NO_NODE.fullmatch(name) or ROW_NUMBERS.fullmatch(name))
    ]
    free = others if len(others) >= needed else free
    # Ids may look like anything, so only a header can overrule the columns' order.
    others = [i for i in free if not (table.names and _is_measured(_sample(table, i)))]
    return others if len(others) >= needed else free


def ask_if_in_doubt(
    table: Table, guessed: list[int], ends: list[int], rest: list[int], ids: pa.Array | None
) -> None:
    """`guessed` are those of the `ends` that were taken for standing first, before the `rest`."""
    rivals = (_sample(table, index) for index in rest[:10])
    later = [c for c in rivals if not _is_measured(c) and not matches(c.text, _UNIX).all()]
    later = [column for column in later if not _NO_NODE.fullmatch(column.name)]
    for index in guessed if later else ():
        own, other = (_sample(table, i) for i in (index, ends[ends[0] == index]))
        listed = ids is not None and share_among(table, index, ids) > 0.9
        for rival in later:
            if _may_replace(rival, own, other, listed):
                ask(
                    f"{table.origin}: the edges could join column {quoted(other.name)} with "
                    f"{quoted(own.name)} (such as {quoted(own.text[0])}) or with "
                    f"{quoted(rival.name)} (such as {quoted(rival.text[0])}). {FLAGS}"
                )
                return


def items_lead(source: Column, destination: Column) -> bool:
    """Destinations are ranked for each source, so `item,user` would recommend people to items."""
    served = re.search("(?i)user|customer|client|visitor|buyer|shopper", destination.name)
    return kind_of_node(source.name) == _ITEMS and served is not None


def _may_replace(rival: Column, own: Column, other: Column, listed: bool) -> bool:
    """`other` is the opposite end. `listed`: whether the node table has the cells of `own`."""
    cells, rivals = own.text, rival.text
    if len(cells) == 0 or (listed and not matches(cells, r"^\d{1,3}$").all()):
        return False
    if _is_measured(own) or (not _names_nodes(own) and matches(cells, _UNIX).all()):
        return not _is_measured(other) and not matches(other.text, _UNIX).all()
    distinct, many = len(pc.unique(cells)), len(cells) >= _ENOUGH_ROWS
    if _names_nodes(own):
        # A receipt's number, or a shop, before the customer and the article.
        main = _PEOPLE, _ITEMS
        usual = {kind_of_node(own.name), kind_of_node(other.name)} in ({_PEOPLE, _ITEMS}, {_PEOPLE})
        numbered = many and distinct == len(cells) and not usual
        unusual = kind_of_node(own.name) not in main and kind_of_node(rival.name) in main
        return _names_nodes(rival) and not listed and (numbered or unusual)
    if _AMOUNT.search(rival.name) and not _names_nodes(rival):
        return False
    # Relations and kinds of event are few, and are not among the other end's nodes.
    if many and distinct <= min(_MAX_RELATIONS, len(pc.unique(rivals)) / 3):
        return distinct <= len(pc.unique(other.text)) / 3
    if among(cells, pc.unique(other.text)).mean() > 0.2:
        return False
    words = not matches(rivals, r"^[-+.,\d]+$").any()
    return _names_nodes(rival) or (words and among(rivals, pc.unique(other.text)).mean() > 0.2)


def _sample(table: Table, index: int) -> Column:
    column = table.column(index)
    cells = taken(column.values, drift.spread_out(len(table), _SAMPLE)).drop_null()
    cells = pa.chunked_array([], pa.string()) if pa.types.is_nested(cells.type) else cells
    return Column(column.name, cells, column.origin, column.rows)


def _names_nodes(column: Column) -> bool:
    name = column.name
    return not _AMOUNT.search(name.replace("ccount", "")) and (
        bool(_ID.search(name)) or kind_of_node(name) is not None
    )


def _is_measured(column: Column) -> bool:
    """Dates, times of day and numbers with fractions. A column of nothing is no end either."""
    if len(column.values) == 0:
        return True
    if _names_nodes(column) and not re.search("(?i)date|time", column.name):
        return False
    return matches(column.text, _MEASURED).mean() > 0.5 or Notation().kind(column) == "date"

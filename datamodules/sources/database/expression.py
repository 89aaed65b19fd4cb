"""A question's target: a SQL aggregate over one table, which DuckDB evaluates.

It may come from a stranger's config. So it is parsed, checked and written anew, and runs where
DuckDB can reach no file and no network.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError, did_you_mean
from datamodules.sources.database.rows import Rows
from datamodules.tables.files.table import folded, quoted

MAX_LENGTH = 2000
ENTITY = "(entity)"
_LISTS = ("list", "array_agg")
_EXAMPLES = "such as 'count(orders) > 0' or 'sum(orders.total)'"
_CLOSED: dict[str, str | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "4GB",
    "threads": 1,  # Several would add floats up in a changing order.
    "ieee_floating_point_ops": False,  # Else 0 / 0 is NaN, which exceeds every number.
    "error_on_division_by_zero": False,
    "lock_configuration": True,
}


class Expression:
    """Attributes:
    table: The table that it sums up.
    columns: The names of that table's columns that it reads.
    listed: The column whose values it lists, if it is a `list(...)`.
    """

    def __init__(self, text: str, tables: dict[str, Rows]) -> None:
        self.text, self.connection = text, duckdb.connect(config=dict(_CLOSED))
        tree = self._parsed(text)
        nodes = list(_nodes(tree))
        for node in nodes:
            self._check(node)
        references = [node for node in nodes if node["class"] == "COLUMN_REF"]
        self.table = self._table_of([node["column_names"] for node in references], tables)
        rows, self.columns = tables[self.table], list[str]()
        counted = {
            id(each): n for n in nodes if n.get("function_name") == "count" for each in _nodes(n)
        }
        for node in references:
            *qualifier, name = node["column_names"]
            if not qualifier and folded(name) == folded(self.table) and id(node) in counted:
                node["column_names"], counted[id(node)]["distinct"] = [ENTITY], False
            elif (index := rows.table.find(name)) is None:
                known = did_you_mean(name, rows.table.names or [])
                raise self._mistake(f"{self.table} has no column {quoted(name)}. {known}")
            else:
                self.columns.append(rows.table.column(index).name)
                node["column_names"] = self.columns[-1:]
        for node in nodes:
            if node.get("function_name") in ("sum", "count_if", "countif"):  # That of no rows is 0.
                (zero,) = self._parsed("coalesce(0, 0)")["statements"][0]["node"]["select_list"]
                zero["children"][0] = dict(node)
                node.clear()
                node.update(zero)
        self.listed: str | None = None
        if _is_list(top := tree["statements"][0]["node"]["select_list"][0]):
            *inner, _ = _nodes(top | {"filter": None, "order_bys": None})
            if [node["class"] for node in inner] != ["COLUMN_REF"]:
                raise self._mistake("list one column, as in 'list(orders.product_id)'.")
            (self.listed,) = inner[0]["column_names"]
            inner[0]["column_names"] = [ENTITY]
            self.columns.remove(self.listed)
        self._sql = self._call("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT ")

    def values(self, rows: Rows) -> dict[str, pa.ChunkedArray]:
        """The columns that it reads, in the types that their cells have."""
        found = {}
        for name in dict.fromkeys(self.columns):
            column = rows.table.column(index := rows.table.require(name, "--data.target"))
            is_key = rows.taken.get(index, "time") != "time"
            kind = "key" if is_key else rows.notation.kind(column)
            if kind == "numeric":
                cells = pa.array(rows.notation.numbers(column), from_pandas=True)
            elif kind == "boolean":
                cells = pa.array(rows.notation.truths(column), from_pandas=True).cast(pa.bool_())
            elif kind == "date":
                seconds = pa.array((rows.notation.days(column) * 86400).round(), from_pandas=True)
                cells = seconds.cast(pa.int64()).cast(pa.timestamp("s"))
            else:
                cells = rows.notation.text(column)
            found[name] = cells
        return found

    def of_each(self, events: pa.Table) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        """The entities among the events, and each one's value."""
        entities, values = self._run(f'"{ENTITY}", {self._sql}', "GROUP BY 1", events).columns
        return entities, values

    def passes(self, rows: Rows) -> np.ndarray:
        """Of a list: whether each row meets its `filter`."""
        numbers = np.arange(rows.size)
        found = self._run(self._sql, "", pa.table({ENTITY: numbers} | self.values(rows))).column(0)
        return np.isin(numbers, pc.list_flatten(found).to_numpy())

    def of_none(self, events: pa.Table) -> pa.ChunkedArray:
        """The one value of an empty window."""
        if len(value := self._run(self._sql, "", events.slice(0, 0)).column(0)) != 1:
            raise self._mistake(f"it must sum the rows up, with an aggregate {_EXAMPLES}.")
        return value

    def _run(self, select: str, clause: str, events: pa.Table) -> pa.Table:
        self.connection.register("events", events)
        try:
            return self.connection.sql(f"SELECT {select} FROM events {clause}").to_arrow_table()
        except duckdb.Error as error:
            cause = re.sub(r"^[\w ]*Error: ", "", str(error).splitlines()[0]).rstrip(".")
            if "GROUP BY" in cause:
                cause = f"each column must stand inside an aggregate, {_EXAMPLES}"
            cause = cause.replace("VARCHAR", "text").replace("DOUBLE", "number")
            raise self._mistake(f"{cause.partition('. You might')[0]}.") from None

    def _call(self, function: str, text: str) -> str:
        return self.connection.execute(f"SELECT {function}($1::VARCHAR)", [text]).fetchall()[0][0]

    def _parsed(self, text: str) -> Any:
        if len(text) > MAX_LENGTH:
            raise UsageError(
                f"--data.target may have {MAX_LENGTH:,} characters, not {len(text):,}."
            )
        tree, plain = (
            json.loads(self._call("json_serialize_sql", f"SELECT {x}")) for x in (text, 1)
        )
        if tree["error"]:
            raise self._mistake(f"{tree['error_message']}. Write one aggregate, {_EXAMPLES}.")
        node, bare = tree["statements"][0]["node"], plain["statements"][0]["node"]
        clauses = [key for key in bare if key != "select_list" and node.get(key) != bare[key]]
        if len(tree["statements"]) > 1 or clauses or len(node["select_list"]) > 1:
            raise self._mistake(
                f"write one aggregate, {_EXAMPLES}. A condition goes in `filter (where ...)`."
            )
        node["select_list"][0]["alias"] = ""
        return tree

    def _check(self, node: Any) -> None:
        if node["class"] in ("SUBQUERY", "WINDOW", "STAR", "PARAMETER", "POSITIONAL_REFERENCE"):
            raise self._mistake(f"it cannot hold a {node['class'].lower().replace('_', ' ')}.")
        if (name := node.get("function_name")) and name.lower() not in _pure_functions():
            known = did_you_mean(name, sorted(filter(str.isidentifier, _pure_functions())))
            known = known if known.startswith("Did") else ""
            raise self._mistake(f"{name} is no function of a table's rows alone. {known}".strip())

    def _table_of(self, references: list[list[str]], tables: dict[str, Rows]) -> str:
        by_name = {folded(name): name for name in tables}
        timed = [name for name, rows in tables.items() if rows.times is not None]
        for qualifier in (names[0] for names in references if len(names) > 1):
            if folded(qualifier) not in by_name:
                known = did_you_mean(qualifier, tables)
                raise self._mistake(f"there is no table {quoted(qualifier)}. {known}")
        firsts = (names for names in references if folded(names[0]) in by_name)
        named = {
            by_name[folded(n[0])] for n in firsts if len(n) > 1 or by_name[folded(n[0])] in timed
        }
        if len(named) > 1:
            raise self._mistake(
                f"it reads {' and '.join(sorted(named))}, and may read only one table."
            )
        fitting = [name for name in timed if all(tables[name].has(n[-1]) for n in references)]
        if named or len(fitting) == 1 or (len(timed) == 1 and references):
            return (named or set(fitting or timed)).pop()
        if references and not fitting:
            name, columns = (
                references[0][0],
                (c for n in timed for c in tables[n].table.names or ()),
            )
            known = did_you_mean(name, [*timed, *columns])
            raise self._mistake(f"no table with a time is or has {quoted(name)}. {known}")
        raise self._mistake(f"name its table, {_EXAMPLES}.")

    def _mistake(self, cause: str) -> UsageError:
        return UsageError(f"In --data.target {quoted(self.text)}: {cause}")


def asks_for_list(text: str) -> bool:
    """Whether a target is `list(...)` as a whole, which is known before any table is read."""
    if not re.search("|".join(_LISTS), text, re.IGNORECASE) or len(text) > MAX_LENGTH:
        return False
    with duckdb.connect(config=dict(_CLOSED)) as connection:
        query = connection.execute("SELECT json_serialize_sql($1::VARCHAR)", [f"SELECT {text}"])
        tree = json.loads(query.fetchall()[0][0])
    return not tree["error"] and any(
        map(_is_list, tree["statements"][0]["node"].get("select_list", ()))
    )


def _is_list(node: Any) -> bool:
    return node["class"] == "FUNCTION" and node["function_name"].lower() in _LISTS


def _nodes(tree: Any) -> Iterator[Any]:
    """Every expression within a parsed statement, the inner ones first."""
    for part in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(part)
    if isinstance(tree, dict) and "class" in tree:
        yield tree


@cache
def _pure_functions() -> frozenset[str]:
    """Those that give the same on every day and every machine, and do nothing else."""
    query = """SELECT function_name FROM duckdb_functions()
        WHERE function_type IN ('scalar', 'aggregate') AND stability = 'CONSISTENT'"""
    with duckdb.connect(config=dict(_CLOSED)) as connection:
        found = connection.execute(query).fetchall()
    macros = {"nullif", "geomean", "wavg", "weighted_avg"}
    return frozenset({name for (name,) in found} | macros)

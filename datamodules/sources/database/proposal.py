"""Proposes a schema for a folder of files. It is a guess, which the user reads and corrects."""

import re
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from datamodules.errors import UsageError
from datamodules.tables.columns.ids import find_ids
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.reader import Dialect, read_table
from datamodules.tables.files.table import Column, Table, among
from datamodules.tables.raw import with_rows

_TABLE_FILE = re.compile(r"(?i)\.(csv|tsv|parquet|pq|xlsx)(\.gz)?$")
_ID = re.compile(r"(?i)(id|key|code|no|number)$")
_OF_A_PERSON = re.compile(r"(?i)birth|dob|born|updated|modified|expir")
_SAMPLE = 10_000


class _Entry(TypedDict, total=False):
    file: str
    id: str
    time: str | dict[str, str]
    links: dict[str, str]


def propose_schema(folder: Path) -> str:
    """YAML, to be saved in that folder."""
    files = {
        _TABLE_FILE.sub("", f.name): f
        for f in sorted(folder.iterdir())
        if _TABLE_FILE.search(f.name)
    }
    if not files:
        raise UsageError(f"{folder} holds no CSV, TSV, Parquet or .xlsx file.")
    tables = {name: with_rows(read_table(f, name, Dialect()), True) for name, f in files.items()}
    keys = {name: key for name, table in tables.items() if (key := _key(name, table))}
    entries: dict[str, _Entry] = {}
    for name, table in tables.items():
        entry = entries[name] = _Entry(file=files[name].name)
        columns = _plain_columns(table)
        if name in keys:
            entry["id"] = keys[name].name
        dates = (c.name for c in columns if not _OF_A_PERSON.search(c.name) and _is_time(c))
        if time := next(dates, None):
            entry["time"] = time
        own = keys[name].name if name in keys else None
        links = {c.name: to for c in columns if c.name != own and (to := _table_linked_by(c, keys))}
        if links:
            entry["links"] = links
    dated = {name for name, entry in entries.items() if "time" in entry}
    for entry in entries.values():
        found = [column for column, to in entry.get("links", {}).items() if to in dated]
        # Of several, the largest table is the likeliest to hold events.
        if found and "time" not in entry:
            entry["time"] = {"from": max(found, key=lambda c: len(tables[entry["links"][c]]))}
    cells = (c.values for t in tables.values() for c in _plain_columns(t))
    gaps = any(each.type == pa.string() and among(each, ["\\N"]).any() for each in cells)
    content = ({"missing": ["\\N"]} if gaps else {}) | {"tables": entries}
    return yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _plain_columns(table: Table) -> list[Column]:
    sample = table.taking(np.arange(0, len(table), 1 + len(table) // _SAMPLE))
    columns = map(sample.column, range(len(table.columns)))
    return [column for column in columns if not pa.types.is_nested(column.values.type)]


def _stem(name: str) -> str:
    """What `customer_id`, `customerId` and `customers` have in common."""
    letters = re.sub(r"[\W_]", "", _ID.sub("", name).lower())
    return re.sub(r"(ies|y|e?s|e)$", "", letters)


def _key(name: str, table: Table) -> Column | None:
    """A column without repeats that is named `id` or after its table, or else stands first."""
    columns = [table.column(i) for i, c in enumerate(table.names or ()) if _ID.search(c)]
    named = [column for column in columns if _stem(column.name) in ("", _stem(name))]
    for column in named or columns[:1] * bool(_ID.search(table.column(0).name)):
        if column.values.null_count == 0 and len(pc.unique(column.text)) == len(table):
            return column
    return None


def _table_linked_by(column: Column, keys: dict[str, Column]) -> str | None:
    """Small whole numbers are found among any table's ids, so the name must fit as well."""
    cells = Notation(missing=("\\N",)).text(column).drop_null()
    for name, key in sorted(keys.items(), key=lambda item: _stem(item[0]) != _stem(column.name)):
        named = _stem(column.name).endswith((_stem(name), _stem(key.name) or _stem(name)))
        worded = not pc.any(pc.ascii_is_decimal(cells)).as_py()
        fits = len(cells) and (named or worded)
        if fits and (find_ids(cells, key.text.combine_chunks()) >= 0).mean() > 0.9:
            return name
    return None


def _is_time(column: Column) -> bool:
    notation = Notation(missing=("\\N",))
    return (
        notation.text(column).null_count < 0.1 * len(column.values)
        and notation.kind(column) == "date"
    )

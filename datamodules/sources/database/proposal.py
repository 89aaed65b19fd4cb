"""Proposes a schema for a folder, a single file or a database: its tables, ids and links."""

import re
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import yaml

from datamodules.errors import UsageError
from datamodules.sources.database.connections import opened
from datamodules.sources.database.drafts import Draft, notation, stem
from datamodules.sources.database.fetching import cache_key, fetch, file_of, stamp
from datamodules.sources.database.proposed_times import propose_times
from datamodules.sources.database.sessions import Keys, Place, spelt
from datamodules.storage.addresses import SqlTable, database_file, database_url
from datamodules.storage.mapped import Arrays, cached_arrays
from datamodules.tables.columns.ids import find_ids
from datamodules.tables.files.reader import Dialect
from datamodules.tables.files.table import Column, Table, among, is_number
from datamodules.tables.raw import with_rows

_TABLE_FILE = re.compile(r"(?i)\.(csv|tsv|parquet|pq|xlsx)(\.gz)?$")
_SINGLE_FILE = re.compile(r"(?i)\.(csv|tsv|parquet|pq|xlsx|txt|dat|tab)(\.gz)?$")
_ID = re.compile(r"(?i)(id|key|code|no|number)$")
_SCORES = re.compile(r"^[^,]*,time,prediction(,|$)|,prediction[^,]*,(.*,)?split$")


class Found(NamedTuple):
    """The tables that a folder, a file or a database holds, with any keys that it declares."""

    sources: dict[str, Path | SqlTable]
    keys: dict[str, Keys]
    url: str | None = None
    columns: tuple[list[str], ...] = ()

    def entry(self, name: str, anywhere: bool = True) -> dict[str, str]:
        if not isinstance(source := self.sources[name], Path):
            return {"table": name}
        return {"file": str(source.absolute()) if anywhere else source.name}


class Proposal(NamedTuple):
    """Attributes:
    roles: For each table, its entry in a schema, but for where its rows are.
    doubts: For each table, what the user must confirm.
    remarks: What else a reader of the schema should know.
    """

    roles: dict[str, dict[str, object]]
    doubts: dict[str, list[str]]
    remarks: list[str]

    def as_yaml(self, found: Found, anywhere: bool = True) -> str:
        """Unless it may be saved `anywhere`, it belongs beside the files."""
        lines = [_comment(remark) for remark in self.remarks]
        lines += [f"url: {flow(found.url)}"] * bool(found.url) + ["tables:"]
        for name, roles in self.roles.items():
            lines.append(f"  {flow(name)}:")
            lines += [_comment(f"Check: {doubt}", "    ") for doubt in self.doubts[name]]
            entry = found.entry(name, anywhere) | roles
            lines += [f"    {key}: {flow(value)}" for key, value in entry.items()]
        return "\n".join(lines) + "\n"


def flow(value: object) -> str:
    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=10**6
    )
    return text.strip()[1:-1].replace("{? [", "{[").replace(", ? [", ", [").replace("] : ", "]: ")


def _comment(text: str, indent: str = "") -> str:
    start = f"{indent}# "
    return textwrap.fill(" ".join(text.split()), 100, initial_indent=start, subsequent_indent=start)


def table_files_in(path: Path) -> dict[str, Path]:
    """Those of a folder, without the zoo's own predictions, or a single one. By table name."""
    if not path.is_dir():
        return {_SINGLE_FILE.sub("", path.name): path} if _SINGLE_FILE.search(path.name) else {}
    files = (f for f in sorted(path.iterdir()) if _TABLE_FILE.search(f.name) and f.is_file())
    return {_TABLE_FILE.sub("", f.name): f for f in files if not _holds_scores(f)}


def _holds_scores(path: Path) -> bool:
    with suppress(OSError, pa.ArrowException), path.open("rb") as file:
        if path.suffix.lower() == ".parquet":
            return bool(_SCORES.search(",".join(pyarrow.parquet.read_schema(file).names)))
        return bool(_SCORES.search(file.readline(2**16).decode(errors="replace").strip()))
    return False


def find_tables(given: str | Path) -> Found | None:
    """`None` for what can only be a schema's file."""
    if url := database_url(given):
        with opened(url) as session:
            names = sorted({*session.tables()} - {*session.partitions()})
            keys = {n: session.keys(n) for n in names if not session.mark(Place(None, n))}
            columns = tuple(session.columns(Place(None, name)) for name in keys)
        if not keys:
            raise UsageError(f"{database_file(url) or url} holds no table to learn from.")
        return Found({name: SqlTable(url, name) for name in keys}, keys, url, columns)
    if (path := Path(given).expanduser()).exists() and (files := table_files_in(path)):
        return Found({name: file.absolute() for name, file in files.items()}, {})
    if path.is_dir():
        raise UsageError(f"{path} holds no CSV, TSV, Parquet or .xlsx file.")
    return None


_recent: dict[str, Proposal] = {}


def propose(found: Found) -> Proposal:
    """One command asks several times, and the tables are read for it once."""
    key = repr((found, stamp(filter(None, map(file_of, found.sources.values())))))
    if key not in _recent:
        large = cache_key(found.sources.values())
        made = cached_arrays(large and f"proposal {key}", lambda: Arrays([], [*_propose(found)]))
        if found.url and not database_file(found.url) and any(made.plain[1].values()):
            return Proposal(*made.plain)  # The user may mend the server's tables, unseen.
        _recent[key] = Proposal(*made.plain)
    return _recent[key]


def _propose(found: Found) -> Proposal:
    tables = fetch({name: (source, Dialect()) for name, source in found.sources.items()})
    drafts, remarks = {}, []
    for name, table in tables.items():
        if len(table) <= (table.names is None):
            remarks.append(f"{name} is left out, since it is empty.")
        else:
            drafts[name] = _draft(name, table)
    if not drafts:
        raise UsageError(f"{next(iter(tables.values())).origin} is empty. It needs a row.")
    _declare(drafts, found.keys, remarks)
    for draft in drafts.values():
        draft.id = draft.id or _key(draft)
    for name, draft in drafts.items():
        for column in () if found.keys.get(name, Keys()).foreign else draft.sample:
            if other := _table_linked_by(column, draft, drafts):
                draft.links[(column.name,)] = other
    remarks += propose_times(drafts)
    roles = {name: draft.roles() for name, draft in drafts.items()}
    return Proposal(roles, {name: draft.doubts for name, draft in drafts.items()}, remarks)


def _draft(name: str, table: Table) -> Draft:
    reading: dict[str, object] = {}
    if table.names is None and all(map(is_number, table.row(0))):
        reading["node_header"] = False
    draft = Draft(name, with_rows(table, "node_header" not in reading), reading)
    if any(c.values.type == pa.string() and among(c.values, ["\\N"]).any() for c in draft.sample):
        reading["missing"] = ["\\N"]
    draft.ignore += [c.name for c in draft.sample if re.search("(?i)passw(or)?d", c.name)]
    return draft


def _declare(drafts: dict[str, Draft], keys: dict[str, Keys], remarks: list[str]) -> None:
    """A table's id is what others refer to, which need not be its primary key."""
    for name, draft in drafts.items():
        for key in keys.get(name, Keys()).foreign:
            if (other := drafts.get(spelt(key.table, [*drafts]) or "")) is None:
                continue
            referred = other.spelt(key.referred or keys[other.name].primary)
            primary = other.spelt(keys[other.name].primary)
            other.id = other.id or (primary if {*primary} == {*referred} else referred)
            if {*other.id} == {*referred} and len(referred) == len(key.columns):
                own = dict(zip(referred, draft.spelt(key.columns), strict=True))
                draft.links[tuple(own[column] for column in other.id)] = other.name
            else:
                remarks.append(f"{name} refers to {other.name} by another key, which is no link.")
    for name, draft in drafts.items():
        primary = draft.spelt(keys.get(name, Keys()).primary)
        if not any(draft.column(each).values.null_count for each in primary):
            draft.id = draft.id or primary


def _key(draft: Draft) -> tuple[str, ...]:
    """A column without repeats that is named `id` or after its table, or else stands first."""
    table = draft.table
    columns = [table.column(i) for i, c in enumerate(table.names or ()) if _ID.search(c)]
    named = [column for column in columns if stem(column.name) in ("", stem(draft.name))]
    for column in named or columns[:1] * bool(_ID.search(table.column(0).name)):
        if column.values.null_count == 0 and len(pc.unique(column.text)) == len(table):
            return (column.name,)
    return ()


def _table_linked_by(column: Column, draft: Draft, drafts: dict[str, Draft]) -> str | None:
    """Small whole numbers are found among any table's ids, so the name must fit as well."""
    cells, own = notation().text(column).drop_null(), stem(column.name)
    keyed = (other for other in drafts.values() if len(other.id) == 1)
    for other in sorted(keyed, key=lambda other: stem(other.name) != own):
        if draft.id == (column.name,):  # One to one: the id is named after the other table.
            fits = own == stem(other.name) != stem(draft.name)
        else:
            names = (stem(other.name), stem(other.id[0]) or stem(other.name))
            # `customer` and `buyer_customer_id` name a row, but `items` counts some.
            whole = own in names and not re.search(r"(?i)[^su]s$", column.name)
            fits = own.endswith(names) if _ID.search(column.name) else whole
            fits |= not pc.any(pc.ascii_is_decimal(cells)).as_py()
        if fits and len(cells) and (find_ids(cells, other.ids) >= 0).mean() > 0.9:
            return other.name
    return None

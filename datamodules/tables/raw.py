"""A table as loading leaves it: nothing is fitted, and every cell is as the user wrote it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.tables.columns.values import GAPS, Notation
from datamodules.tables.files.reader import Dialect, read_table
from datamodules.tables.files.table import Column, Table, among, is_number, matches, quoted, shape

NO_HEADER = "If the file has no header, set --data.node_header false and give columns by position"
_SAMPLE = 1000


@dataclass(kw_only=True)
class RawTable:
    """Attributes:
    table: `None` if the rows have nothing but their `ids`.
    taken: The role of each column that is no feature, by index.
    """

    table: Table | None
    notation: Notation = field(default_factory=Notation)
    taken: dict[int, str] = field(default_factory=dict)
    ids: pa.Array | None = None

    @property
    def size(self) -> int:
        return len(self.table or ()) if self.ids is None else len(self.ids)

    def has(self, name: str | None) -> bool:
        return self.table is not None and self.table.find(name) is not None

    def claim(self, name: str, role: str, flag: str) -> Column:
        """The column that `flag` names, which from now on has this role and no other."""
        assert self.table is not None
        index = self.table.require(name, flag)
        if self.taken.get(index) == role:
            raise UsageError(f"{flag} names the column {quoted(name)} twice.")
        if index in self.taken:
            raise UsageError(
                f"Column {quoted(name)} of {self.table.origin} cannot be both the "
                f"{self.taken[index]} and the {role}. Check {flag} and --data.id_column."
            )
        self.taken[index] = role
        return self.table.column(index)

    def text(self, name: str) -> pa.Array:
        """A column that a command asks for."""
        if self.table is None:
            raise UsageError(f"No table has a column {quoted(name)}.")
        cells = self.table.column(self.table.require(name, "this command")).text
        return pc.utf8_normalize(cells, "NFC").combine_chunks()


def with_names(source: object, role: str, dialect: Dialect) -> Table:
    """A file or a data frame whose first row names its columns."""
    table = read_table(source, role, dialect)
    return table.with_header() if table.names is None else table


def with_rows(
    table: Table,
    header: bool | None = None,
    remembered: str | None = None,
    targets: Sequence[str] = (),
) -> Table:
    """The node table below its header. Without one, its columns are named 1, 2 and so on.

    A first row that names a trained model's id column (`remembered`) or a target is a header.
    """
    if table.names is None and header is False:
        table = replace(table, names=[str(place + 1) for place in range(len(table.columns))])
    elif table.names is None:
        table = table.with_header()
        named = any(
            table.find(n) is not None
            for n in (remembered, *(t for t in targets if not is_number(t)))
        )
        if header is None and not named and _named_like_a_node(table):
            raise UsageError(
                f"{table.origin}: the first row, {quoted(', '.join(table.names or []))}, looks "
                f"like a node. {NO_HEADER}. If that row is the header, set it to true."
            )
    if len(table) == 0:
        raise UsageError(f"{table.origin} is empty below its header. It needs at least one node.")
    return table


def _named_like_a_node(table: Table) -> bool:
    """Whether the first name is shaped like the ids below it, or a later one is a label too."""
    first, *others = table.names or []
    if any(char.isdigit() for char in first):
        return shape(first) in map(shape, table.columns[0][:_SAMPLE].drop_null().to_pylist())
    for name, column in zip(others, table.columns[1:], strict=True):
        if (
            name
            and not re.search(r"\d", name)
            and name.lower() not in GAPS
            and matches(column[:_SAMPLE], r"^-?\d").mean() > 0.9
        ):
            return False  # A word above numbers.
    return not re.search(r"(?i)^$|id|name|node", first) and any(
        name and not is_number(name) and among(column[:_SAMPLE], [name]).sum() > 1
        for name, column in zip(others, table.columns[1:], strict=True)
    )

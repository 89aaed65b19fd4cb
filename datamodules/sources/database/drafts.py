"""A table while its entry in a schema is being proposed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from datamodules.sources.database.keys import joined
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column, Table

_SAMPLE = 10_000


def notation() -> Notation:
    return Notation(missing=("\\N",))


def stem(name: str) -> str:
    """What `customer_id`, `customerId` and `customers` have in common."""
    letters = re.sub(r"[\W_]", "", re.sub(r"(id|key|code|no|number)$", "", name.lower()))
    return re.sub(r"(ies?|y|e?s|e)$", "", letters)


def written(key: tuple[str, ...]) -> str | tuple[str, ...]:
    return key[0] if len(key) == 1 else key


@dataclass
class Draft:
    """Attributes:
    reading: The keys that say how to read its file.
    column_of_time: Its own column of times, if it has one.
    time: What the schema says instead, if not.
    """

    name: str
    table: Table
    reading: dict[str, object]
    id: tuple[str, ...] = ()
    links: dict[tuple[str, ...], str] = field(default_factory=dict)
    column_of_time: str | None = None
    time: str | dict[str, str | tuple[str, ...]] | None = None
    ignore: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    @cached_property
    def sampled(self) -> Table:
        return self.table.taking(np.arange(0, len(self.table), 1 + len(self.table) // _SAMPLE))

    @property
    def sample(self) -> list[Column]:
        columns = map(self.sampled.column, range(len(self.table.columns)))
        return [column for column in columns if not pa.types.is_nested(column.values.type)]

    @cached_property
    def ids(self) -> pa.Array:
        return joined(self.table, self.id, notation()).combine_chunks()

    def column(self, name: str) -> Column:
        return self.table.column(self.table.require(name, "its key"))

    def spelt(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(self.column(name).name for name in names)

    def roles(self) -> dict[str, object]:
        column = {"column": "static"} if self.column_of_time == "static" else self.column_of_time
        links = sorted(self.links.items(), key=lambda link: self.table.find(link[0][0]) or 0)
        roles = {
            "id": self.id and written(self.id),
            "time": column or self.time,
            "links": {written(key): other for key, other in links},
            "ignore": self.ignore,
        }
        return self.reading | {key: value for key, value in roles.items() if value}

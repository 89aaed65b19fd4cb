"""The things to predict, whatever they are: nodes, a table's rows, or whole graphs."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.graph import Features


@dataclass(eq=False)
class Rows:
    """Numbered from 0.

    Attributes:
        features: Each row's own columns, encoded but not scaled.
        sources: For each feature, the name of the user's column that it comes from.
        ids: Each row's id, as text. Without them, ids are the numbers.
        input_order: The number of each of the user's rows, if the two orders differ.
        shown: Columns that say more about each row than its id, for the tables of results.
        blank: Which rows could not be read, and so get no prediction.
        featureless: Whether the rows came without columns, so that `features` are made from the
            links or only hold a place.
        kinds: The rows of each kind, if there are several. Each id then starts with its kind and
            a colon, since two kinds may have an id in common.
        predicted_kind: The kind that has the target.
        returned: The rows that a model's `predict` and `embed` give.
        id_name: What tables of results call the ids, if that is the user's own name for them.
        keys: The text that identifies each row across files, if the ids do not.
        part: In the rows of a request, the number of each one's part of the split, or -1.
    """

    features: Features
    sources: list[str] | None = None
    ids: pa.Array | None = None
    input_order: np.ndarray | None = None
    shown: dict[str, pa.Array] = field(default_factory=dict)
    blank: np.ndarray | None = None
    featureless: bool = False
    kinds: dict[str, range] = field(default_factory=dict)
    predicted_kind: str | None = None
    keys: pa.Array | None = None
    id_name: str | None = None
    returned: slice = field(default_factory=lambda: slice(None))
    part: np.ndarray | None = None

    def __len__(self) -> int:
        return self.features.shape[0]

    @property
    def identifiers(self) -> pa.Array | None:
        """What tells each row again in other files, if anything does."""
        return self.ids if self.keys is None else self.keys

    @cached_property
    def own_ids(self) -> pa.Array:
        """Each row's id as the user writes it."""
        if self.ids is None:
            return pa.array(np.arange(len(self)))
        if not self.kinds:
            return self.ids
        prefix = f"^({'|'.join(map(re.escape, self.kinds))}):"
        return pc.replace_substring_regex(self.ids, prefix, "", max_replacements=1)

    @property
    def ranges(self) -> list[range]:
        """The rows of each kind."""
        return list(self.kinds.values()) or [range(len(self))]

    @property
    def kind_numbers(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.ranges), dtype=np.int16), list(map(len, self.ranges)))

    @property
    def predicted(self) -> range:
        """The rows of which a model has learnt to predict the target."""
        return self.kinds.get(self.predicted_kind or "", range(len(self)))

    def taking(self, rows: np.ndarray, order: np.ndarray | None = None) -> "Rows":
        """What names these sorted rows in a table, which lists them in `order`."""
        return replace(
            self,
            features=np.empty((len(rows), 0)),
            ids=pa.array(rows) if self.ids is None else self.ids.take(rows),
            input_order=order,
            shown={name: column.take(rows) for name, column in self.shown.items()},
            blank=None if self.blank is None else self.blank[rows],
            kinds={k: range(*rows.searchsorted([r.start, r.stop])) for k, r in self.kinds.items()},
            keys=None,
        )

    def identified(self, noun: str) -> dict[str, pa.Array]:
        """The columns that say which row a result is about."""
        kind = {"kind": pa.array(list(self.kinds)).take(self.kind_numbers)} if self.kinds else {}
        return {self.id_name or f"{noun}_id": self.own_ids, **kind, **self.shown}

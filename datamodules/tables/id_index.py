"""From ids to row numbers, in a time that does not grow with the rows."""

import re
from collections.abc import Sequence
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.tables.columns.ids import find_ids, plain, without_zeros
from datamodules.tables.files.table import as_mask, quoted

# Any other id has one spelling, and looking for more would be most of a request's time.
_MAY_BE_RESPELLED = re.compile(r"^['0]|^-?\d+[.e]|[^\0-\x7f]")


class IdIndex:
    """Finds what `find_ids` does. Without `ids`, they are the numbers below `size`."""

    def __init__(self, ids: pa.Array | None, size: int = 0) -> None:
        self.ids, self.size = ids, size if ids is None else len(ids)
        self._places: dict[str, int] = {}
        self._respell = without_zeros
        if ids is not None:
            ids = ids.cast(pa.string())
            if pc.count_distinct(others := without_zeros(ids)).as_py() < len(ids):
                self._respell, others = plain, plain(ids)
            differ = np.flatnonzero(as_mask(pc.not_equal(ids, others)))
            self._places = dict(zip(others.take(differ).to_pylist(), differ.tolist(), strict=True))
            self._places.update(zip(ids.to_pylist(), range(len(ids)), strict=True))

    def find(self, ids: Sequence[str], new: Sequence[str] = ()) -> np.ndarray:
        """Each id's row, or -1. The rows of the `new` ids follow the others."""
        found = np.array([self._place(each) for each in ids], np.int64)
        unknown = np.flatnonzero(found < 0).tolist()
        if missed := [i for i in unknown if _MAY_BE_RESPELLED.search(ids[i])]:
            others = self._respell(pa.array([ids[i] for i in missed], pa.string()))
            found[missed] = [self._place(each) for each in others.to_pylist()]
        if new and (missed := np.flatnonzero(found < 0).tolist()):
            among = find_ids(pa.array([ids[i] for i in missed]), pa.array(new))
            found[missed] = np.where(among < 0, -1, among + self.size)
        return found

    def free_id(self) -> str:
        """One for the newcomer of an example."""
        if self.ids is None:
            return str(self.size)
        return next(x for x in map("new-{}".format, count(1)) if x not in self._places)

    def _place(self, text: str) -> int:
        if self.ids is not None:
            return self._places.get(text, -1)
        is_number = text.isascii() and text.isdecimal() and len(text) < 19
        return int(text) if is_number and int(text) < self.size else -1


def all_found(rows: np.ndarray, ids: Sequence[str], noun: str) -> np.ndarray:
    """Refuse the ids whose row is -1."""
    if (missed := np.flatnonzero(rows < 0)).size:
        others = f" (nor {len(missed) - 1:,} more of these ids)" if len(missed) > 1 else ""
        raise UsageError(f"This data has no {noun} {quoted(ids[missed[0]])}{others}.")
    return rows

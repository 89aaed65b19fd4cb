"""Tables whose rows link to each other, and may each have a time."""

import zlib
from dataclasses import dataclass
from functools import singledispatch
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from datamodules.core.compiling import kernel
from datamodules.core.graph import Features
from datamodules.core.kernels import frozen
from datamodules.core.spec import Relation, RelationalSpec
from datamodules.errors import UsageError

if TYPE_CHECKING:
    import pyarrow

#: The time of what has none, and so is always visible.
ALWAYS = -np.inf
#: The time of a row to predict whose own time is unknown. It sees only what is always visible.
BEFORE_ALL = -1e300
#: Each row in a batch gets this many inputs that say how old it is.
AGE_INPUTS = 4
MAX_PATHS = 200


class Links(NamedTuple):
    """Row `v` links to `rows[indptr[v]:indptr[v + 1]]`, which are sorted by their `times`."""

    indptr: np.ndarray
    rows: np.ndarray
    times: np.ndarray

    @classmethod
    def build(
        cls,
        owners: np.ndarray,
        rows: np.ndarray,
        times: np.ndarray,
        count: int,
        ties: list[np.ndarray] | None = None,
    ) -> "Links":
        """Leaves out a link whose time is NaN. `ties` order those of one time, the last first."""
        keep = ~np.isnan(times)
        owners, rows, times = owners[keep], rows[keep].astype(np.int32), times[keep]
        sizes = np.bincount(owners, minlength=count)
        if sizes.max(initial=0) <= 1:
            order = np.argsort(owners, kind="stable")
        elif ties is not None:
            order = np.lexsort((*(each[keep] for each in ties), times, owners))
        else:
            order = np.lexsort((scattered(rows) if (times == ALWAYS).all() else times, owners))
        return cls(np.concatenate([[0], np.cumsum(sizes)]), rows[order], times[order])


def scattered(rows: np.ndarray) -> np.ndarray:
    """Keys for undated links. The last few stand for all, so they must not be a file's last."""
    return rows.astype(np.uint32) * np.uint32(2654435761)


@kernel()
def _ends(
    indptr: np.ndarray, times: np.ndarray, owners: np.ndarray, before: np.ndarray
) -> np.ndarray:
    """Where each owner's links from before its time end."""
    ends = np.empty(len(owners), np.int64)
    for index, owner in enumerate(owners):
        start = indptr[owner]
        ends[index] = start + np.searchsorted(times[start : indptr[owner + 1]], before[index])
    return ends


@singledispatch
def ends_before(links: Links, owners: np.ndarray, times: np.ndarray) -> np.ndarray:
    return _ends(frozen(links.indptr), frozen(links.times), frozen(owners), frozen(times))


@dataclass
class RelatedTables:
    """Attributes:
    features: Each table's unscaled features.
    sources: For each table, the column behind each feature.
    ids: Each table's ids, if it has any.
    links: Each relation's links.
    subjects: For each row to predict, its row of the target's table. A question asks about
        one at several times.
    times: For each row to predict, the time that it sees up to.
    daily: For each relation, whether its times are plain dates, known at the end of their day.
    ranks: Each row to predict's place in an order that its file does not decide.
    """

    schema: RelationalSpec
    features: list[Features]
    sources: list[list[str]]
    ids: "list[pyarrow.Array | None]"
    links: list[Links]
    subjects: np.ndarray
    times: np.ndarray
    daily: list[bool]
    ranks: np.ndarray

    def visible(
        self, relation: int, owners: np.ndarray, now: np.ndarray, known: np.ndarray
    ) -> np.ndarray:
        """Where each owner's links end. The target's table ends at `now`, others at `known`."""
        links, child = self.links[relation], self.schema["relations"][relation]["child"]
        before = now if child == self.schema["target"] else known
        return ends_before(links, owners, np.floor(before) if self.daily[relation] else before)

    def checksum(self) -> str:
        arrays = [self.times, *(array for links in self.links for array in links)]
        return "-".join(f"{zlib.crc32(np.ascontiguousarray(array).data):08x}" for array in arrays)


class Path(NamedTuple):
    """A way from the target's table to `table`: the `parent` path, and then one more `relation`."""

    table: int
    depth: int = 0
    parent: int = -1
    relation: int = -1


def follows(relation: Relation, table: int) -> bool:
    """Whether a row of this table follows the relation."""
    return relation["parent"] == table and not relation.get("hidden")


def paths(schema: RelationalSpec, hops: int, start: int | None = None) -> list[Path]:
    """All ways of up to `hops` links from the target's table or from `start`, the shorter first."""
    found, relations = [Path(schema["target"] if start is None else start)], schema["relations"]
    for place, path in enumerate(found):
        for number, relation in enumerate(relations):
            # From an order, its customer is the very row that led to it.
            returns = relation["back"] == path.relation and not relation["many"]
            if follows(relation, path.table) and path.depth < hops and not returns:
                found.append(Path(relation["child"], path.depth + 1, place, number))
        if len(found) > MAX_PATHS:
            raise UsageError(
                f"The links give over {MAX_PATHS} ways of up to {hops} hops from the target's "
                "table. Lower --model.layers, or leave out some tables."
            )
    return found


def counted_relations(schema: RelationalSpec, table: int) -> list[int]:
    """The relations whose number of visible links is an input of this table's rows."""
    relations = enumerate(schema["relations"])
    return [number for number, each in relations if follows(each, table) and each["many"]]

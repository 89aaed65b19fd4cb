"""How loaded data takes a request in, at a cost that does not grow with the data."""

import copy
from collections.abc import Iterable, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Needs
from datamodules.batching.sampler import Sampler
from datamodules.core.rows import Rows
from datamodules.errors import UsageError, check_range
from datamodules.fitting import check_edges, check_fits
from datamodules.tables.files.reader import Dialect, read_table
from datamodules.tables.files.table import Table, positions, quoted
from datamodules.tables.id_index import IdIndex, all_found


@dataclass(frozen=True)
class Limits:
    """Attributes:
    rows: The most ids, or rows of one table, in a request.
    neighbourhood: The most edges or linked rows that the answer may depend on.
    """

    rows: int = 10_000
    neighbourhood: int = 2_000_000

    def __post_init__(self) -> None:
        check_range("--max_rows", self.rows, at_least=1)
        check_range("--max_neighbourhood", self.neighbourhood, at_least=1)

    def check_rows(self, count: int, name: str) -> None:
        if count > self.rows:
            raise UsageError(
                f"The request has {count:,} {name}, and the limit is {self.rows:,}. Send fewer at "
                "a time, or raise --max_rows."
            )

    def check_neighbourhood(self, count: int) -> None:
        if count > self.neighbourhood:
            raise UsageError(
                f"The answer depends on at least {count:,} edges or linked rows, and the limit is "
                f"{self.neighbourhood:,}. Ask for fewer at a time, or raise --max_neighbourhood."
            )


class Scene(NamedTuple):
    """What a request is about.

    Attributes:
        sampler: Cuts the batch. `None` takes the `scored` rows from what was computed once.
        scored: The distinct rows of the sampler to compute.
        rows: Names those, and its `input_order` is that of the answer.
        known: The number that each has in the data, or -1. `None` if all are new.
        numbers: The same for every row of the sampler, if that holds just what the answer needs.
    """

    sampler: Sampler | None
    scored: np.ndarray
    rows: Rows
    known: np.ndarray | None = None
    numbers: np.ndarray | None = None


class Intake:
    """Takes known ids. A subclass takes what is new to its data. No request may change it.

    Attributes:
        keywords: What a request may hold besides `ids`.
        computes_once: Whether all known rows are best computed when the data is loaded.
        predicted_kind: The number of the kind of row that requests are about.
        notes: Sentences on what requests cost, if that is not their neighbourhood.
    """

    keywords: tuple[str, ...] = ()

    def __init__(self, data: GraphDataModule, needs: Needs, limits: Limits) -> None:
        self.data, self.needs, self.limits = data, needs, limits
        self.rows, self.noun = data.dataset.rows, data.dataset.structure.unit
        self.computes_once = needs.whole_graph or needs.adjacency_rows
        self.notes: list[str] = []
        kind = self.rows.predicted_kind
        self.predicted_kind = list(self.rows.kinds).index(kind) if kind else 0
        own = None if self.rows.ids is None else self.rows.own_ids
        #: One for each kind of row.
        self.indexes = [
            IdIndex(own and own[kind.start : kind.stop], len(kind)) for kind in self.rows.ranges
        ]

    def scene(self, ids: list[str] | None, inputs: Mapping[str, Any]) -> Scene:
        """For these ids, or else for what is new. `inputs` are among the `keywords`."""
        if inputs and ids is not None:
            raise UsageError("Ask for known --ids and for new graphs in separate requests.")
        if ids is None:
            return self.new_graphs(inputs)
        return self.known(self.find(ids), None if self.computes_once else self.data.sampler)

    def new_graphs(self, inputs: Mapping[str, Any]) -> Scene:
        """For data of many graphs, in which a new one depends on no other."""
        raise NotImplementedError

    def joined(self, inputs: Mapping[str, Any]) -> tuple[GraphDataModule, list[str]]:
        """For lists: all of the data with the additions, and the ids that those are about."""
        raise NotImplementedError

    def examples(self) -> dict[str, Any]:
        """For each keyword that matters to this model, an example that works."""
        return {}

    def some_ids(self) -> list[str]:
        rows = self.rows.taking(np.array(self.rows.predicted[:2]))
        return rows.own_ids.cast(pa.string()).to_pylist()

    def date(self) -> str | None:
        """How recent the data is: here, when the latest of its files was written."""
        times = [file.stat().st_mtime for file in self.data.input_files() if file.exists()]
        return datetime.fromtimestamp(int(max(times)), UTC).isoformat() if times else None

    def find(self, ids: list[str], kind: int | None = None) -> np.ndarray:
        """The rows with these ids, by default among those that the model predicts for."""
        kind = self.predicted_kind if kind is None else kind
        found = all_found(self.indexes[kind].find(ids), ids, [*self.rows.kinds, self.noun][kind])
        return found + self.rows.ranges[kind].start

    def known(self, rows: np.ndarray, sampler: Sampler | None) -> Scene:
        """For these rows of the data, in this order and with any repeats."""
        distinct, order = np.unique(rows, return_inverse=True)
        return Scene(sampler, distinct, self.rows.taking(distinct, order), distinct)

    def whole(self, joined: GraphDataModule) -> Scene:
        """For every row of what `joined` gave."""
        new, old = (x.own_ids if x.ids is None else x.ids for x in (joined.dataset.rows, self.rows))
        numbers = positions(new, old).astype(np.int64)
        return Scene(joined.sampler, np.arange(len(new)), joined.dataset.rows, None, numbers)

    def read_apart(self, **sources: Any) -> Scene:
        """For all that the reader makes of these arguments."""
        read, spec = self.data_with(**sources).dataset, self.data.spec
        check_fits(spec, read)
        check_edges(spec, read, self.needs)
        return Scene(read.structure.sampler(read.rows, spec), np.arange(len(read.rows)), read.rows)

    def data_with(self, **attributes: Any) -> GraphDataModule:
        """A copy with these attributes, which has forgotten all that followed from the old ones."""
        data = copy.copy(self.data)
        for name in data._cached_names():
            vars(data).pop(name, None)
        vars(data).update(attributes, spec=self.data.spec, _key=None)
        return data

    def frame(self, given: Any, name: str) -> pd.DataFrame:
        """A data frame, a mapping of columns, a list of rows or one row. Never a file's name."""
        if isinstance(given, Mapping) and all(map(pd.api.types.is_scalar, given.values())):
            given = [given]
        if isinstance(given, list | tuple) and any(
            all(isinstance(row, kind) for row in given) for kind in (Mapping, list | tuple)
        ):
            self.limits.check_rows(len(given), f"rows of {name}")
            return pd.DataFrame(list(given), dtype=object)
        is_array = hasattr(given, "__array__") and not isinstance(given, pd.DataFrame)
        if is_array or isinstance(given, Mapping):
            try:
                given = given.to_pandas() if hasattr(given, "to_pandas") else pd.DataFrame(given)
            except (ValueError, TypeError) as error:
                raise UsageError(f"--{name} is no table: {error}.") from None
        if not isinstance(given, pd.DataFrame):
            raise UsageError(
                f"--{name} takes a data frame or a list of rows, and not {quoted(given)}."
                + " Known ones go in --ids." * (name == "nodes")
            )
        self.limits.check_rows(len(given), f"rows of {name}")
        return given

    def table(self, given: Any, name: str) -> Table:
        """The `frame`, with none of its rows left out."""
        source = given = self.frame(given, name)
        try:
            if given.index.name is None and given.index.dtype.kind == "i":
                # For a few rows this is much quicker than going through a series for each column.
                with suppress(pa.ArrowException, OverflowError, TypeError):
                    cells = given.to_numpy(object).T.tolist()
                    columns = [pa.array(each, from_pandas=True) for each in cells]
                    source = pa.table(columns, list(map(str, given.columns.tolist())))
            table = read_table(source, name, Dialect())
        except UnicodeError:
            raise UsageError(f"--{name} holds text that is no valid Unicode.") from None
        if len(table) < len(given):
            row = np.setdiff1d(np.arange(len(given)) + 1, table.rows)[0]
            raise UsageError(f"Row {row} of {table.origin} is empty, or holds totals. Remove it.")
        return table

    def texts(self, given: Any, name: str) -> list[str]:
        """Ids or the like, as a file would spell them. One may stand alone."""
        given = given.tolist() if hasattr(given, "tolist") else given
        if isinstance(given, pd.DataFrame | Mapping):
            raise UsageError(f"--{name} takes a list, not a table. This model takes {self.takes}.")
        alone = isinstance(given, str) or not isinstance(given, Iterable)
        given = [given] if alone else list(given)
        if not given:
            raise UsageError(f"--{name} is empty.")
        self.limits.check_rows(len(given), name)
        texts = []
        for each in given:
            each = each.item() if isinstance(each, np.generic) else each
            if not isinstance(each, str | int | float):
                raise UsageError(f"--{name} holds text or numbers, and not {quoted(each)}.")
            texts.append(str(each).strip().encode(errors="replace").decode())
        return texts

    @property
    def takes(self) -> str:
        return ", ".join(f"--{name}" for name in ("ids", *self.keywords))


def check_asked(asked: Sized) -> None:
    """Without `ids`, a request is about what it adds."""
    if not len(asked):
        raise UsageError("The request has no newcomer. Name those to predict for in --ids.")


def has_rows(given: Any) -> bool:
    """A newcomer may have no edges, and a new customer no orders."""
    return len(given) > 0 if isinstance(given, list | tuple | pd.DataFrame) else given is not None

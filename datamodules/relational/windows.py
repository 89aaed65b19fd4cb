"""Exact counts, sums and trends over all earlier rows, in several windows of time.

Each owner's links hold running totals, so a window costs two searches however many rows it has.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from datamodules.core.compiling import kernel
from datamodules.core.graph import Features, as_dense
from datamodules.core.kernels import frozen
from datamodules.core.spec import History, Measure, RelationalSpec
from datamodules.relational.tables import Links, RelatedTables, ends_before

# Their intermediate results stay in cache.
_ROWS_AT_ONCE = 1024


class Window(NamedTuple):
    """What one summary is.

    Attributes:
        kind: Of the rows: `count`, `share` (of the next longer window's count), `rate`, `first`
            and `last` (the time since then) or `pace` (the mean time between rows). Of a
            measure: `sum`, `mean`, `trend` (a recent mean less that of all) or `flow` (the sum
            for each unit of time).
        length: The window's, or `None` for all earlier rows.
    """

    history: History
    kind: str
    length: float | None = None
    measure: Measure | None = None


def described(history: History) -> Iterator[Window]:
    """In the order in which `Windows` computes them."""
    lengths = history["lengths"]
    yield from (Window(history, "count", length) for length in (*lengths, None))
    yield from (Window(history, "share", length) for length in lengths)
    yield from (Window(history, kind) for kind in ("first", "last", "pace", "rate") if lengths)
    for measure in history["measures"]:
        for kind in ("sum", "mean"):
            yield from (Window(history, kind, length, measure) for length in (*lengths, None))
        if lengths:
            yield Window(history, "trend", lengths[len(lengths) // 2], measure)
            yield Window(history, "flow", None, measure)


def windows_within(schema: RelationalSpec, hops: int) -> list[Window]:
    """Those that a model of this depth gets. They are the first of all."""
    return [window for history in _within(schema, hops) for window in described(history)]


def _within(schema: RelationalSpec, hops: int) -> list[History]:
    histories = schema["windows"]["histories"] if "windows" in schema else []
    return [each for each in histories if 1 + (each["via"] is not None) <= hops]


class Windows:
    def __init__(self, tables: RelatedTables) -> None:
        self.tables = tables
        self._totals: dict[int, np.ndarray] = {}

    def values(self, rows: np.ndarray, now: np.ndarray, known: np.ndarray, hops: int) -> np.ndarray:
        """In the user's units, with NaN where a summary has no value.

        Args:
            rows: Rows of the target's table.
            now: The time that each one's windows count back from.
            known: The time up to which it knows the other tables.
        """
        histories, parts = _within(self.tables.schema, hops), []
        for start in range(0, max(len(rows), 1), _ROWS_AT_ONCE):
            own = [each[start : start + _ROWS_AT_ONCE] for each in (rows, now, known)]
            columns = [each for history in histories for each in self._of(history, *own)]
            parts.append(np.vstack([np.empty((0, len(own[0]))), *columns], dtype=np.float32))
        return np.hstack(parts).T

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """As a model gets them. One without a value is at the mean."""
        if values.shape[1] == 0:
            return values
        terms = self.tables.schema["windows"]["terms"][: values.shape[1]]
        unit, mean, std = np.array(terms, np.float32).T
        found = np.empty(values.shape, np.result_type(values, unit))
        for start in range(0, len(values), _ROWS_AT_ONCE):
            bent = _bent(values[start : start + _ROWS_AT_ONCE], unit)
            found[start : start + _ROWS_AT_ONCE] = np.nan_to_num((bent - mean) / std, copy=False)
        return found

    def _of(
        self, history: History, rows: np.ndarray, now: np.ndarray, known: np.ndarray
    ) -> Iterator[np.ndarray]:
        """One summary at a time, or several as rows."""
        tables, relation, lengths = self.tables, history["relation"], history["lengths"]
        links, owners, linked = tables.links[relation], rows, np.ones(len(rows), bool)
        if (via := history["via"]) is not None:
            first = tables.links[via].indptr[rows]
            linked = tables.visible(via, rows, now, known) > first
            owners = np.zeros(len(rows), np.int64)
            owners[linked] = tables.links[via].rows[first[linked]]
        first = links.indptr[owners]
        end = np.where(linked, tables.visible(relation, owners, now, known), first)
        starts = [np.minimum(ends_before(links, owners, now - each), end) for each in lengths]
        starts.append(first)
        counts = end - np.array(starts)
        yield from (counts, _ratio(counts[:-1], counts[1:]))
        if lengths:
            oldest, latest = np.full((2, len(rows)), np.nan)
            some = counts[-1] > 0
            oldest[some], latest[some] = (
                now[some] - links.times[n[some]] for n in (first, end - 1)
            )
            yield from (oldest, latest, _ratio(oldest - latest, counts[-1] - 1))
            yield counts[-1] / (oldest + lengths[0])
        if not history["measures"]:
            return
        whole, width = self.sums(history, first, end), len(history["measures"])
        # By measure or gap, by window and by row.
        within = np.stack([whole - self.sums(history, first, start) for start in starts], 1)
        sums, filled = within[:width], np.tile(counts.astype(float), (width, 1, 1))
        filled[[each["gap"] >= 0 for each in history["measures"]]] -= within[width:]
        found = [sums, means := _ratio(sums, filled)]
        if lengths:
            found.append(means[:, [len(lengths) // 2]] - means[:, -1:])
            found.append(sums[:, -1:] / (oldest + lengths[0]))
        yield np.concatenate(np.concatenate(found, 1))

    def sums(self, history: History, first: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The measures, and then their gaps, over each owner's links from its `first` to `end`."""
        if (relation := history["relation"]) not in self._totals:
            table = self.tables.features[self.tables.schema["relations"][relation]["child"]]
            self._totals[relation] = running_totals(history, table, self.tables.links[relation])
        return within_owner(self._totals[relation], first, end)


def running_totals(history: History, table: Features, links: Links) -> np.ndarray:
    """Row `n + 1` has the measures, and then their gaps, summed up to link `n` of its owner."""
    measures = history["measures"]
    gapped = [index for index, each in enumerate(measures) if each["gap"] >= 0]
    places = [m["feature"] for m in measures] + [measures[n]["gap"] for n in gapped]
    chosen = as_dense(table[:, places])
    totals = np.zeros((len(links.rows) + 1, chosen.shape[1]))
    totals[1:] = chosen[links.rows]
    for index, each in enumerate(measures):
        totals[1:, index] = _without_noise(totals[1:, index], each)
    totals[:, gapped] *= 1 - totals[:, len(measures) :]
    _accumulate(frozen(links.indptr), totals)
    return totals


def within_owner(totals: np.ndarray, first: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.where((end > first)[:, None], totals.take(end, 0), 0).T


def fit_terms(values: np.ndarray) -> list[list[float]]:
    """Counts and amounts have long tails, so each goes through a logarithm in a typical unit."""
    terms = []
    for column in values.T:
        known = column[~np.isnan(column)]
        unit = float(np.median(abs(known[known != 0]))) if known.any() else 1.0
        bent = _bent(known, unit).astype(np.float64) if len(known) else np.zeros(1)
        # What never varied in training must not count later.
        terms.append([unit, float(bent.mean()), float(bent.std()) or 1e30])
    return terms


def _bent(values: np.ndarray, unit: np.ndarray | float) -> np.ndarray:
    return np.sign(values) * np.log1p(abs(values) / unit)


def _ratio(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.divide(one, other, out=np.full(one.shape, np.nan), where=other > 0)


def _without_noise(values: np.ndarray, measure: Measure) -> np.ndarray:
    """In the column's units. Features have single precision, and zero must stay zero."""
    restored = values * measure["std"] + measure["mean"]
    return np.where(abs(restored) < 1e-6 * abs(measure["mean"]), 0, restored)


@kernel()
def _accumulate(indptr: np.ndarray, totals: np.ndarray) -> None:
    # They restart for each owner, so that no other's rows can round its sums.
    for owner in range(len(indptr) - 1):
        for place in range(indptr[owner] + 2, indptr[owner + 1] + 1):
            for column in range(totals.shape[1]):
                totals[place, column] += totals[place - 1, column]

"""Fits and encodes linked tables around the rows to predict, whether a column or a question."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from datamodules.batching.dataset import Dataset, Report
from datamodules.core import drift
from datamodules.core.graph import Graph
from datamodules.core.scaling import fit_scaling
from datamodules.core.spec import RelationalSpec, TableSpec
from datamodules.errors import UsageError
from datamodules.relational.structure import Relational
from datamodules.relational.tables import BEFORE_ALL, RelatedTables
from datamodules.relational.windows import fit_terms
from datamodules.sources.database.encoding import (
    EncodedTable,
    RelationalEncoding,
    encode_table,
    fit_table,
    sample_of,
)
from datamodules.sources.database.feeds import Feed
from datamodules.sources.database.histories import choose_histories, lengths_within, measures_of
from datamodules.sources.database.leaks import (
    hidden_rows,
    holds_only_labels,
    reached,
)
from datamodules.sources.database.loading import RawDatabase
from datamodules.tables.base import LabelledTables
from datamodules.tables.columns.times import shown_time
from datamodules.tables.labels import Labels

FANOUT = 16
#: The value of `at` for just after the latest row.
LATEST = "latest"
#: How many of a table's features `Trees` sums up over links.
MAIN_FEATURES = 40
# Ages are measured in this part of the time that training spans.
_UNITS = 1000


class Subjects(NamedTuple):
    """The rows to predict: these `rows` of the target's table, each as it stood at its time.

    Attributes:
        lengths: A question's windows of time.
        first: The columns that it reads, which the windows should sum up.
        asked_at: The `at` of a trained model's prediction, as it was given.
        end: Where the rows that it reads end. Another table may go on for longer.
    """

    rows: np.ndarray
    times: np.ndarray
    lengths: list[float] | None = None
    first: Sequence[str] = ()
    asked_at: str | None = None
    end: float | None = None


class Source(NamedTuple):
    """What a data set was made of."""

    raw: RawDatabase
    encoding: RelationalEncoding
    subjects: Subjects


class Sight(NamedTuple):
    """What a new model sees of the past, as the flags of these names say."""

    lag: float | None = None
    windows: bool | None = None


def assemble(
    data: LabelledTables,
    encoding: RelationalEncoding,
    raw: RawDatabase,
    subjects: Subjects,
    labels: Labels,
    sight: Sight,
) -> Dataset:
    """Fits what a trained model does not bring, and encodes the tables."""
    tables, target, is_question = raw.tables, raw.target.name, encoding.question is not None
    ranks = np.arange(len(subjects.rows)) if is_question else raw.ranks[target]
    if data.fitted is None:
        train = labels.training_rows(len(ranks))
        train = train[np.argsort(ranks[train])]
        border = subjects.times[train].max()
        seen = {name: np.flatnonzero(times < border) for name, times in raw.appear.items()}
        seen[target] = np.unique(subjects.rows[train])
        seen = {name: sample_of(raw.in_order(name, rows)) for name, rows in seen.items()}
        encoding.tables = {name: fit_table(rows, seen[name]) for name, rows in tables.items()}
        encoding.timed = raw.timed
        if not is_question:
            encoding.only_labels = holds_only_labels(raw, bool(encoding.tables[target].columns))
        if is_question or encoding.only_labels:
            encoding.feeds = _feeds(raw, encoding, subjects.end)
    for relation in raw.relations if encoding.only_labels else ():
        if relation["many"] and relation["child"] == list(tables).index(target):
            relation["hidden"] = True
    if data.fitted is not None:
        _check_alike(raw, encoding, data.fitted.schema)
    encoded = encode(raw, encoding)
    if data.fitted is None:
        layout = _fit_layout(data, raw, encoded, seen, border, sight.lag)
    else:
        layout = data.fitted.schema
    has_moment = is_question or raw.target.times is not None or raw.end < np.inf
    related = RelatedTables(
        layout,
        [each.features for each in encoded.values()],
        [each.sources for each in encoded.values()],
        [rows.ids for rows in tables.values()],
        raw.links,
        subjects.rows,
        subjects.times,
        [has_moment and raw.is_daily(links) for links in raw.links],
        ranks,
    )
    structure = Relational(related, data.fitted and Source(raw, encoding, subjects))
    # Windows of stale tables are mostly empty, and mislead.
    if data.fitted is None and (not layout["lag"] if sight.windows is None else sight.windows):
        _fit_windows(structure, raw, encoding, encoded, seen, subjects, train)
    dataset = _dataset(raw, labels, encoding, encoded, structure, subjects)
    if data.fitted is None and layout["lag"]:
        lagging = f"Lag: training rows see the other tables up to {layout['lag']:,.6g} earlier"
        dataset.report.notes.append(lagging)
    elif data.fitted is not None:
        dataset.report.doubts += feed_faults(raw, encoding, subjects, labels)
    return dataset


def encode(raw: RawDatabase, encoding: RelationalEncoding) -> dict[str, EncodedTable]:
    return {name: encode_table(rows, encoding.tables[name]) for name, rows in raw.tables.items()}


def _fit_layout(
    data: LabelledTables,
    raw: RawDatabase,
    encoded: dict[str, EncodedTable],
    seen: dict[str, np.ndarray],
    border: float,
    lag: float | None,
) -> RelationalSpec:
    """`border` is the time of the last training row."""
    tables: list[TableSpec] = []
    for name, (features, _, _) in encoded.items():
        filled = np.asarray((features[seen[name]] != 0).sum(axis=0))
        main = np.sort(np.argsort(-filled, kind="stable")[:MAIN_FEATURES]).tolist()
        scaling = fit_scaling(data.scaling if len(seen[name]) else "none", features, seen[name])
        tables.append({"name": name, "width": features.shape[1], "scaling": scaling, "main": main})
    starts = (each.times.min(initial=border, where=each.times > BEFORE_ALL) for each in raw.links)
    if lag is None:
        # The test period is taken to be about as long as the time from training to `until`.
        has_gap = border < raw.end < np.inf and raw.target.times is not None
        lag = float(raw.end - border) if has_gap else 0.0
    return {
        "lag": lag,
        "target": list(raw.tables).index(raw.target.name),
        "tables": tables,
        "relations": raw.relations,
        "unit": float(border - min(starts, default=border)) / _UNITS or 1.0,
        "fanout": data.fanout or [FANOUT],
    }


def _fit_windows(
    structure: Relational,
    raw: RawDatabase,
    encoding: RelationalEncoding,
    encoded: dict[str, EncodedTable],
    seen: dict[str, np.ndarray],
    subjects: Subjects,
    train: np.ndarray,
) -> None:
    layout, measures = structure.tables.schema, []
    for name, (features, sources, _) in encoded.items():
        own = [source.removeprefix(f"{name}.") for source in sources]
        measures.append(
            measures_of(encoding.tables[name], own, features[seen[name]], subjects.first)
        )
    lengths = subjects.lengths or lengths_within(layout["unit"] * _UNITS, raw.dates)
    histories = choose_histories(layout, raw.links, measures, lengths)
    layout["windows"] = {"histories": histories, "dates": raw.dates, "terms": []}
    some = train[drift.spread_out(len(train))]
    rows, now = subjects.rows[some], subjects.times[some]
    layout["windows"]["terms"] = fit_terms(structure.windows.values(rows, now, now, hops=2))


def _feeds(raw: RawDatabase, encoding: RelationalEncoding, end: float | None) -> dict[str, Feed]:
    events = [name for name in reached(raw) if name in raw.timed and name != raw.target.name]
    end = raw.end_of(*events) if end is None else end
    last = np.nextafter(end, -np.inf)
    events = [name for name in events if raw.end_of(name, until=last) > BEFORE_ALL]
    return {name: Feed.of(raw.tables[name], encoding.tables[name], end) for name in events}


def feed_faults(
    raw: RawDatabase, encoding: RelationalEncoding, subjects: Subjects, labels: Labels
) -> list[str]:
    """For the moment of a question's prediction, or else for the latest row without a label."""
    times, feeds = subjects.times, encoding.feeds.items()
    if subjects.end is not None and subjects.asked_at is None:
        # A question's test, whose scores would suffer from missing history too.
        known = {name: np.sort(raw.appear[name]) for name in encoding.feeds}
        return [
            f for name, feed in feeds for f in feed.lost_history(name, known[name], subjects.end)
        ]
    if labels.target is not None:
        times = np.delete(times, labels.target.labelled)
    if len(times) == 0 or raw.end < np.inf or (now := float(times.max())) <= BEFORE_ALL:
        return []
    chosen = subjects.asked_at != LATEST
    return [fault for name, feed in feeds for fault in feed.faults(raw.tables[name], now, chosen)]


def report_of(
    raw: RawDatabase,
    encoding: RelationalEncoding,
    encoded: dict[str, EncodedTable],
    subjects: Subjects,
) -> Report:
    target, report = raw.target.name, Report()
    for name, rows in raw.tables.items():
        report.notes += [*rows.describe(), *encoded[name].notes]
        report.warnings += rows.warnings
        if subjects.asked_at is not None and rows.times is not None:
            # Later rows change no prediction, so they cannot make one doubtful.
            rows = replace(rows, table=rows.table.keeping(~(rows.times >= subjects.times[0])))
        for column, summary in (
            encoding.tables[name].summaries(rows).items() if len(rows.table) else ()
        ):
            report.summaries[drift.column_name(f"{name}.{column}")] = summary
    report.warnings += hidden_rows(raw, encoding.question is not None)
    if raw.end < np.inf:
        report.notes.append(
            f"Hidden: the other tables' rows from {shown_time(raw.end, raw.dates)} on"
        )
    if encoding.only_labels:
        report.notes.append(
            f"Labels: no row of {target} is read as an event; if they are, set `labels: false`"
        )
    if unused := [name for name in raw.tables if name not in reached(raw)]:
        report.notes.append(f"Not used, since no links lead there: {', '.join(unused)}")
    return report


def _dataset(
    raw: RawDatabase,
    labels: Labels,
    encoding: RelationalEncoding,
    encoded: dict[str, EncodedTable],
    structure: Relational,
    subjects: Subjects,
) -> Dataset:
    report = report_of(raw, encoding, encoded, subjects)
    (features, sources, _), ids = encoded[raw.target.name], raw.target.ids
    if encoding.question is not None and ids is not None:
        features, ids = features[subjects.rows], ids.take(subjects.rows)
    graph = Graph(
        edges=np.zeros((2, 0), np.int32),
        features=features,
        feature_sources=sources,
        features_from_edges=not any(sources),
        node_ids=ids,
        preprocessing=encoding.plain(),
        notes=report.notes,
        warnings=report.warnings,
        summaries=report.summaries,
    )
    return Dataset.of(labels.given_to(graph), structure)


def check_tables(
    data: LabelledTables, encoding: RelationalEncoding, names: Collection[str]
) -> None:
    if data.fitted is None:
        return
    if encoding.tables.keys() != set(names):
        raise UsageError(
            f"The model was trained on the tables {', '.join(encoding.tables)}, but the schema "
            f"has {', '.join(sorted(names))}."
        )
    if (learnt := data.fitted.schema.get("fanout")) and data.fanout not in (None, learnt):
        raise UsageError(f"The model learnt from --data.fanout {learnt}, and needs the same now.")


def _check_alike(raw: RawDatabase, encoding: RelationalEncoding, layout: RelationalSpec) -> None:
    target = raw.target.name
    if (learnt := layout["tables"][layout["target"]]["name"]) != target:
        raise UsageError(f"The model predicts for the rows of {learnt}, not {target}.")
    if raw.relations != layout["relations"]:
        names = ", ".join(each["name"] for each in layout["relations"][::2]) or "none"
        raise UsageError(f"The schema must have the links of training ({names}), and no others.")
    if raw.timed != encoding.timed:
        times = ", ".join(f"{kind} in {name}" for name, kind in encoding.timed.items()) or "none"
        raise UsageError(f"The schema must have the times of training ({times}), and no others.")

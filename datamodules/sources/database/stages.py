"""From a schema to the target's rows, with the other tables linked to them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.batching.dataset import Dataset
from datamodules.core import drift
from datamodules.core.graph import Graph, Split
from datamodules.core.scaling import fit_scaling
from datamodules.core.spec import RelationalSpec, TableSpec
from datamodules.errors import UsageError
from datamodules.relational.structure import Relational
from datamodules.relational.tables import BEFORE_ALL, Links, RelatedTables
from datamodules.sources.database.encoding import (
    EncodedTable,
    RelationalEncoding,
    encode_table,
    fit_table,
    sample_of,
)
from datamodules.sources.database.leaks import (
    ask_before_training,
    hidden_rows,
    holds_only_labels,
    reached,
)
from datamodules.sources.database.loading import ALL, RawDatabase, link, read_tables
from datamodules.sources.database.order import Order, content
from datamodules.sources.database.schema import Schema
from datamodules.tables import split_column
from datamodules.tables.base import LabelledTables, column_names
from datamodules.tables.columns.times import shown_time
from datamodules.tables.labels import Labels

FANOUT = 16
#: How many of a table's features `Trees` sums up over links.
MAIN_FEATURES = 40
# Ages are measured in this part of the time that training spans.
_UNITS = 1000
# More new rows past `until` than this share show that time has moved on.
_FEW_LATER_ROWS = 0.01


def read_relational(
    data: LabelledTables,
    encoding: RelationalEncoding,
    schema: Schema,
    target: str,
    columns: list[str],
    until: str | None = None,
    lag: float | None = None,
) -> Dataset:
    """`columns` are the targets in the table named `target`."""
    _check_options(data)
    schema = schema.remembering(encoding)
    if data.fitted is not None and encoding.tables.keys() != schema.tables.keys():
        raise UsageError(
            f"The model was trained on the tables {', '.join(encoding.tables)}, but the schema "
            f"has {', '.join(sorted(schema.tables))}."
        )
    if data.fitted is None:
        encoding.ordered = True
    tables = read_tables(schema)
    unseen = [*columns, *filter(None, [data.split_column or encoding.split_column])]
    unseen += column_names(encoding.target)
    unseen += split_column.find(tables[target], ()) if target in tables else []
    raw = link(
        tables, schema, target, until, Order(tables, target, unseen) if encoding.ordered else None
    )
    own = raw.target
    if data.fitted is None:
        ask_before_training(raw, until, own.times is not None, schema.inferred)
    labels = _labels(data, raw, columns, encoding)
    now, doubts = _horizons(raw, until, encoding, training=data.fitted is None)

    if data.fitted is None:
        train = raw.in_order(target, labels.training_rows(own.size))
        border = now[train].max()
        seen = {
            name: raw.in_order(name, np.flatnonzero(times < border))
            for name, times in raw.appear.items()
        }
        seen = {name: sample_of(rows) for name, rows in (seen | {target: train}).items()}
        encoding.tables = {name: fit_table(rows, seen[name]) for name, rows in tables.items()}
        encoding.timed = raw.timed
        encoding.only_labels = holds_only_labels(raw, bool(encoding.tables[target].columns))
    if encoding.only_labels:
        for relation in raw.relations:
            if relation["many"] and relation["child"] == list(tables).index(target):
                relation["hidden"] = True
    if data.fitted is not None:
        _check_alike(raw, encoding, data.fitted.schema)
    encoded = encode(raw, encoding)
    layout = (
        data.fitted.schema if data.fitted else _fit_layout(data, raw, encoded, seen, border, lag)
    )
    dataset = _assembled(raw, labels, encoding, encoded, layout, now, data.fitted is None)
    dataset.report.doubts += doubts
    if own.ids is None and (cells := content(own, unseen)):
        texts = (pc.cast(each, pa.string()).fill_null("") for each in cells)
        dataset.rows.keys = pc.binary_join_element_wise(*texts, "\t").combine_chunks()
    if encoding.only_labels:
        named = filter(None, [*own.schema.links, own.schema.time])
        dataset.rows.shown = {name: own.key(name, "").text.combine_chunks() for name in named}
    return dataset


def _labels(
    data: LabelledTables, raw: RawDatabase, columns: list[str], encoding: RelationalEncoding
) -> Labels:
    own = raw.target
    target = data.read_target(own, columns, encoding)
    read_split = partial(data.read_split, named=own.schema.choice.named)
    if target is None or data.split in ("time", "column") or not encoding.ordered:
        return read_split(own, target, encoding, times=own.times)._replace(held_out=None)
    # A drawn split must not follow the order of the file.
    order = raw.in_order(own.name, np.arange(own.size))
    ids, times = None if own.ids is None else own.ids.take(order), own.times
    drawn = read_split(
        replace(own, table=own.table.taking(order), ids=ids),
        target._replace(values=target.values[order]),
        encoding,
        times=None if times is None else times[order],
    )
    split = drawn.split and Split(*(np.sort(order[part]) for part in drawn.split))
    assert drawn.target is not None
    target = drawn.target._replace(values=drawn.target.values[np.argsort(order)])
    return drawn._replace(target=target, split=split, held_out=None)


def _horizons(
    raw: RawDatabase, until: str | None, encoding: RelationalEncoding, training: bool
) -> tuple[np.ndarray, list[str]]:
    """For each row to predict, the time that it sees up to. Then why that may be out of date."""
    end = raw.end if raw.end < np.inf else float(np.nextafter(raw.latest, np.inf))
    if training and until is not None and (until != ALL or raw.target.times is None):
        encoding.horizon, encoding.beyond = end, raw.count_from(end)
    elif until == ALL and encoding.horizon is not None and raw.target.times is None:
        # Ages count from where they did in training, so that a new row moves no other's.
        end = encoding.horizon
        for links in raw.links:
            np.minimum(links.times, np.nextafter(end, -np.inf), out=links.times)
    doubts = []
    if until is not None and end == encoding.horizon:
        later = raw.count_from(end) - encoding.beyond
        if later > max(2, _FEW_LATER_ROWS * raw.count_from(-np.inf)):
            doubts.append(
                f"These files have {later:,} more rows from {shown_time(end, raw.dates)} on than "
                f"those of training, but --data.until still takes that for the present. Give the "
                "time of this prediction as --data.until, or null for just after the latest row."
            )
    if raw.target.times is None:
        return np.full(raw.target.size, end), doubts
    return np.nan_to_num(raw.target.times, nan=BEFORE_ALL), doubts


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


def _assembled(
    raw: RawDatabase,
    labels: Labels,
    encoding: RelationalEncoding,
    encoded: dict[str, EncodedTable],
    layout: RelationalSpec,
    now: np.ndarray,
    training: bool,
) -> Dataset:
    tables, target = raw.tables, raw.target.name
    notes, warnings, summaries = list[str](), list[str](), {}
    for name, rows in tables.items():
        notes += [*rows.describe(), *encoded[name].notes]
        warnings += rows.warnings
        for column, summary in encoding.tables[name].summaries(rows).items():
            summaries[drift.column_name(f"{name}.{column}")] = summary
    warnings += hidden_rows(raw)
    if raw.end < np.inf:
        notes.append(f"Hidden: the other tables' rows from {shown_time(raw.end, raw.dates)} on")
    if encoding.only_labels:
        notes.append(
            f"Labels: no row of {target} is read as an event; if they are, set `labels: false`"
        )
    if unused := [name for name in tables if name not in reached(raw)]:
        notes.append(f"Not used, since no links lead there: {', '.join(unused)}")
    if training and layout["lag"]:
        notes.append(f"Lag: training rows see the other tables up to {layout['lag']:,.6g} earlier")
    graph = Graph(
        edges=np.zeros((2, 0), np.int32),
        features=encoded[target].features,
        feature_sources=encoded[target].sources,
        features_from_edges=not any(encoded[target].sources),
        node_ids=raw.target.ids,
        preprocessing=encoding.plain(),
        notes=notes,
        warnings=warnings,
        summaries=summaries,
    )
    related = RelatedTables(
        layout,
        [each.features for each in encoded.values()],
        [each.sources for each in encoded.values()],
        [rows.ids for rows in tables.values()],
        raw.links,
        now,
        [_is_daily(raw, links) for links in raw.links],
        raw.ranks[target],
    )
    return Dataset.of(labels.given_to(graph), Relational(related))


def _is_daily(raw: RawDatabase, links: Links) -> bool:
    moment = raw.target.times is not None or raw.end < np.inf
    return moment and raw.dates and bool((np.floor(links.times) == links.times).all())


def _check_options(data: LabelledTables) -> None:
    data.check_honoured([Relational])
    if data.fitted and data.fanout not in (None, learnt := data.fitted.schema.get("fanout")):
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

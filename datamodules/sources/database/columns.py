"""Linked tables whose target is a column: each row of its table is predicted at its own time."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.batching.dataset import Dataset
from datamodules.core.graph import Split
from datamodules.relational.structure import Relational
from datamodules.relational.tables import BEFORE_ALL
from datamodules.sources.database.encoding import RelationalEncoding
from datamodules.sources.database.leaks import ask_before_training
from datamodules.sources.database.loading import ALL, RawDatabase, link, read_tables
from datamodules.sources.database.order import Order, content
from datamodules.sources.database.schema import Schema
from datamodules.sources.database.stages import Sight, Subjects, assemble, check_tables
from datamodules.tables import split_column
from datamodules.tables.base import LabelledTables, column_names
from datamodules.tables.columns.times import shown_time
from datamodules.tables.labels import Labels

# More new rows past `until` than this share show that time has moved on.
_FEW_LATER_ROWS = 0.01


def read_relational(
    data: LabelledTables,
    encoding: RelationalEncoding,
    schema: Schema,
    target: str,
    columns: list[str],
    sight: Sight,
    until: str | None = None,
) -> Dataset:
    """`columns` are the targets in the table named `target`."""
    data.check_honoured([Relational])
    check_tables(data, encoding, schema.tables)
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
    dataset = assemble(data, encoding, raw, Subjects(np.arange(own.size), now), labels, sight)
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
        end, raw.cap = encoding.horizon, np.nextafter(encoding.horizon, -np.inf)
        for links in raw.links:
            np.minimum(links.times, raw.cap, out=links.times)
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

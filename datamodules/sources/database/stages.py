"""From a schema to the target's rows, with the other tables linked to them."""

import numpy as np

from datamodules.batching.dataset import Dataset
from datamodules.core import drift
from datamodules.core.graph import Graph
from datamodules.core.scaling import fit_scaling
from datamodules.core.spec import RelationalSpec, TableSpec
from datamodules.errors import UsageError
from datamodules.relational.structure import Relational
from datamodules.relational.tables import BEFORE_ALL, RelatedTables
from datamodules.sources.database.encoding import (
    EncodedTable,
    RelationalEncoding,
    encode_table,
    fit_table,
    sample_of,
)
from datamodules.sources.database.loading import RawDatabase, load
from datamodules.sources.database.relations import doubts
from datamodules.sources.database.schema import Schema
from datamodules.tables.base import LabelledTables
from datamodules.tables.columns.times import shown_time
from datamodules.tables.labels import Labels

FANOUT = 16
#: How many of a table's features `Trees` sums up over links.
MAIN_FEATURES = 40
# Ages are measured in this part of the time that training spans.
_UNITS = 1000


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
    if data.fitted is not None and encoding.tables.keys() != schema.tables.keys():
        raise UsageError(
            f"The model was trained on the tables {', '.join(encoding.tables)}, but the schema "
            f"has {', '.join(sorted(schema.tables))}."
        )
    raw = load(schema, target, until)

    own, now = raw.target, raw.horizons()
    values = data.read_target(own, columns, encoding)
    labels = data.read_split(own, values, encoding, times=own.times)._replace(held_out=None)

    if data.fitted is not None:
        _check_alike(raw, encoding, data.fitted.schema)
        return _assembled(raw, labels, encoding, encode(raw, encoding), data.fitted.schema)
    train = labels.training_rows(own.size)
    border = now[train].max()
    seen = {
        name: sample_of(train if name == target else np.flatnonzero(times < border))
        for name, times in raw.appear.items()
    }
    encoding.tables = {name: fit_table(rows, seen[name]) for name, rows in raw.tables.items()}
    encoding.timed = raw.timed

    encoded = encode(raw, encoding)
    layout = _fit_layout(data, raw, encoded, seen, border, lag)
    return _assembled(raw, labels, encoding, encoded, layout, training=True)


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
    training: bool = False,
) -> Dataset:
    tables, target = raw.tables, raw.target.name
    notes, warnings, summaries = list[str](), list(raw.warnings), {}
    for name, rows in tables.items():
        notes += [*rows.describe(), *encoded[name].notes]
        warnings += rows.warnings
        for column, summary in encoding.tables[name].summaries(rows).items():
            summaries[drift.column_name(f"{name}.{column}")] = summary
    warnings += doubts(tables, target, raw.relations)
    if raw.end < np.inf:
        dates = "numbers" not in raw.timed.values()
        notes.append(f"Hidden: the other tables' rows from {shown_time(raw.end, dates)} on")
    elif training and raw.target.times is None and raw.timed:
        warnings.append(
            f"{target} has no time, so its rows see all of the other tables. If later rows give "
            "the target away, hide them with --data.until."
        )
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
        raw.horizons(),
    )
    return Dataset.of(labels.given_to(graph), Relational(related))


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

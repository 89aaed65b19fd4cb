"""From a schema to a `Graph` of the target's rows, with the other tables linked to it."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from datamodules.core.graph import Graph
from datamodules.errors import UsageError, check_version
from datamodules.relational.tables import BEFORE_ALL, Linked
from datamodules.sources.database.encoding import encode_table, fit_table, summaries_of
from datamodules.sources.database.relations import doubts, relate, visible_times
from datamodules.sources.database.rows import Rows, read_rows
from datamodules.sources.database.schema import Schema
from datamodules.tables.columns.times import read_times, shown_time
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column

if TYPE_CHECKING:
    from datamodules.tables.base import LabelledTables

#: The version of the stored preprocessing.
FORMAT_VERSION = 1
FANOUT = 16
# Ages are measured in this part of the time that training spans.
_UNITS = 1000


def read_linked(
    data: "LabelledTables",
    schema: Schema,
    target: str,
    columns: list[str],
    until: str | None = None,
    lag: float | None = None,
) -> Graph:
    """`columns` are the targets in the table named `target`."""
    _check_options(data)
    state = _stored(data, schema)
    # Sorted, so that the order of the tables does not change training.
    tables = dict(sorted(read_rows(schema).items()))
    own, notation = tables[target], schema.tables[target].notation
    labels = data.read_target(own.table, columns, own.taken, state, notation)
    split, _, split_notes = data.read_split(
        own.table, own.taken, own.ids, labels, state, notation, own.times
    )
    end = _end(until, tables, schema)
    times = {
        name: visible_times(rows, np.inf if rows is own else end) for name, rows in tables.items()
    }
    relations, links = relate(tables, schema.edges, times, end)
    if own.times is None:
        latest = max((each.times.max(initial=BEFORE_ALL) for each in links), default=BEFORE_ALL)
        now = np.full(len(own.table), end if end < np.inf else np.nextafter(latest, np.inf))
    else:
        now = np.nan_to_num(own.times, nan=BEFORE_ALL)

    if data.fitted is None:
        train = np.arange(len(now)) if split is None else split.train
        border, made = now[train].max(), {}
        for name, rows in tables.items():
            seen = train if rows is own else np.flatnonzero(times[name] < border)
            state["tables"][name], made[name] = fit_table(rows, seen, data.scaling)
        starts = (each.times.min(initial=border, where=each.times > BEFORE_ALL) for each in links)
        if lag is None:
            # The test period is taken to be about as long as the time from training to `until`.
            lag = float(end - border) if border < end < np.inf and own.times is not None else 0.0
        layout = {
            "lag": lag,
            "target": list(tables).index(target),
            "tables": [
                {"name": name, "width": made[name].features.shape[1]}
                | {key: state["tables"][name].pop(key) for key in ("scaling", "main")}
                for name in tables
            ],
            "relations": relations,
            "unit": float(border - min(starts, default=border)) / _UNITS or 1.0,
            "fanout": data.fanout or [FANOUT],
        }
        state["timed"] = _timed(tables)
    else:
        layout = data.fitted.schema
        _check_alike(state, layout, tables, relations, target)
        made = {name: encode_table(rows, state["tables"][name]) for name, rows in tables.items()}

    notes = [
        line for name, rows in tables.items() for line in (*rows.describe(), *made[name].notes)
    ]
    if end < np.inf:
        dates = all(rows.dates for rows in tables.values() if rows.times is not None)
        notes.append(f"Hidden: the other tables' rows from {shown_time(end, dates)} on")
    if layout["lag"] and data.fitted is None:
        notes.append(f"Lag: training rows see the other tables up to {layout['lag']:,.6g} earlier")
    warnings = [*schema.warnings, *(line for rows in tables.values() for line in rows.warnings)]
    warnings += [*doubts(tables, target, relations), *(labels.warnings if labels else ())]
    if own.times is None and end == np.inf and data.fitted is None and _timed(tables):
        warnings.append(
            f"{target} has no time, so its rows see all of the other tables. If later rows give "
            "the target away, hide them with --data.until."
        )
    return Graph(
        edges=np.zeros((2, 0), np.int32),
        features=made[target].features,
        feature_sources=made[target].sources,
        features_from_edges=not any(made[target].sources),
        target=labels.values if labels else None,
        class_names=labels.class_names if labels else None,
        target_names=labels.names if labels else None,
        label_classes=labels.label_classes if labels else None,
        split=split,
        node_ids=own.ids,
        preprocessing=state,
        notes=notes + (labels.notes if labels else []) + split_notes,
        warnings=warnings,
        summaries={
            column: summary
            for name, rows in tables.items()
            for column, summary in summaries_of(rows, state["tables"][name]).items()
        },
        linked=Linked(
            layout,
            [each.features for each in made.values()],
            [each.sources for each in made.values()],
            [rows.ids for rows in tables.values()],
            links,
            now,
        ),
    )


def _check_options(data: "LabelledTables") -> None:
    if data.wants.pairs:
        raise UsageError(
            f"Linked tables predict a column, so they cannot do {data.task}. For links between "
            "two kinds of node, use TableGraph with --data.bipartite true."
        )
    if data.inductive or data.direction != "undirected":
        raise UsageError(
            "Linked tables follow each link both ways, and time decides what a row sees. "
            "Leave --data.inductive and --data.direction out."
        )
    if data.fitted and data.fanout not in (None, learnt := data.fitted.schema.get("fanout")):
        raise UsageError(f"The model learnt from --data.fanout {learnt}, and needs the same now.")


def _stored(data: "LabelledTables", schema: Schema) -> dict[str, Any]:
    if data.fitted is None:
        return {"format_version": FORMAT_VERSION, "tables": {}}
    state = dict(data.fitted.preprocessing)
    if not data.fitted.schema:
        raise UsageError("The model was not trained on linked tables. Give it data like its own.")
    check_version(state, "The model's preprocessing", FORMAT_VERSION)
    if state["tables"].keys() != schema.tables.keys():
        raise UsageError(
            f"The model was trained on the tables {', '.join(state['tables'])}, but the schema "
            f"has {', '.join(sorted(schema.tables))}."
        )
    return state


def _timed(tables: dict[str, Rows]) -> dict[str, str]:
    timed = (rows for rows in tables.values() if rows.times is not None)
    return {rows.name: "dates" if rows.dates else "numbers" for rows in timed}


def _check_alike(
    state: dict[str, Any],
    layout: dict[str, Any],
    tables: dict[str, Rows],
    relations: list[dict[str, Any]],
    target: str,
) -> None:
    if (learnt := layout["tables"][layout["target"]]["name"]) != target:
        raise UsageError(f"The model predicts for the rows of {learnt}, not {target}.")
    if relations != layout["relations"]:
        names = ", ".join(each["name"] for each in layout["relations"][::2]) or "none"
        raise UsageError(f"The schema must have the links of training ({names}), and no others.")
    if _timed(tables) != state["timed"]:
        times = ", ".join(f"{kind} in {name}" for name, kind in state["timed"].items()) or "none"
        raise UsageError(f"The schema must have the times of training ({times}), and no others.")


def _end(until: str | None, tables: dict[str, Rows], schema: Schema) -> float:
    if until is None:
        return np.inf
    kinds = set(_timed(tables).values()) or {"numbers" for e in schema.edges if e.times is not None}
    if not kinds:
        raise UsageError("--data.until needs a table with a `time`.")
    cell = Column("until", pa.chunked_array([[until]]), "--data.until", np.ones(1, np.int64))
    try:
        (time,), dates = read_times(cell, Notation())
    except UsageError:
        time, dates = np.nan, True
    if np.isnan(time) or dates != ("dates" in kinds):
        wanted = "a date such as 2024-12-31" if "dates" in kinds else "a number, as the times are"
        raise UsageError(f"--data.until must be {wanted}, not {until!r}.")
    return float(time)

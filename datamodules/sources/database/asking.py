"""From a question to its examples: each entity at each time, with a label from the next window."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.batching.dataset import Dataset
from datamodules.core.graph import Split
from datamodules.core.wants import CLASSES
from datamodules.errors import UsageError
from datamodules.sources.database.encoding import RelationalEncoding
from datamodules.sources.database.expression import ENTITY, Expression
from datamodules.sources.database.leaks import ask_before_training
from datamodules.sources.database.listing import (
    HELD_WINDOWS,
    assemble_lists,
    find_items,
    steps_from,
)
from datamodules.sources.database.loading import RawDatabase, link, read_tables, time_of
from datamodules.sources.database.order import Order
from datamodules.sources.database.presence import Presence
from datamodules.sources.database.question import (
    PARTS,
    Moments,
    Question,
    entity_of_each,
    find_entities,
    on_the_second,
    shown_times,
    span_of,
    without_strays,
)
from datamodules.sources.database.rows import Rows
from datamodules.sources.database.schema import Schema
from datamodules.sources.database.stages import LATEST, Sight, Subjects, assemble, check_tables
from datamodules.tables.base import LabelledTables
from datamodules.tables.columns.target import Target, fit_target, reuse_target
from datamodules.tables.columns.times import shown_time
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column, counted
from datamodules.tables.labels import Labels

MAX_EXAMPLES = 50_000_000
LAST_WINDOW = "the same as the last window"


class Asked(NamedTuple):
    """The flags of a question, as they were given."""

    for_each: str | None
    target: str | None
    within: str | None
    every: str | None
    active: str | None
    val_from: str | None
    test_from: str | None
    at: str | None


def read_question(
    data: LabelledTables,
    encoding: RelationalEncoding,
    schema: Schema,
    asked: Asked,
    sight: Sight,
) -> Dataset:
    tables = read_tables(schema, as_dates=True)
    dates = all(rows.dates for rows in tables.values() if rows.times is not None)
    question = encoding.question = _question(asked, encoding.question, dates)
    entity, via = find_entities(question.for_each, tables)
    if tables[entity].ids is None:
        raise UsageError(f"--data.for_each needs the `id` of {entity}.")
    whom = f"of the {entity}" if entity in schema.tables else entity
    expression = Expression(question.target, tables)
    listed = find_items(expression, entity, tables) if expression.listed else None
    check_tables(data, encoding, tables)
    events = tables[listed.events if listed else expression.table]
    if events.times is None or np.isnan(events.times).all():
        raise UsageError(f"A question looks ahead in time, so {events.name} needs a `time`.")
    owners = entity_of_each(events, entity, via, tables)
    tables, encoding.ordered = dict(sorted(tables.items())), True
    raw = link(tables, schema, entity, None, Order(tables, entity, ()))
    if data.fitted is None:
        ask_before_training(raw, None, True, schema.inferred)
    moments = _moments(data, encoding, raw, schema, asked, events, bool(listed))
    subjects, when = _entities(raw, question, moments.asked), shown_time(moments.now, dates)
    if asked.at is not None and len(subjects.rows) == 0:
        raise UsageError(f"None of {entity} was known and active on {when}.")
    subjects = subjects._replace(asked_at=asked.at, end=moments.end)
    if listed:
        dataset, notes = assemble_lists(data, encoding, raw, subjects, moments, listed, owners)
    else:
        dataset, notes = _assemble_rows(data, encoding, raw, subjects, expression, owners, sight)
    classes = data.fitted.class_names if data.fitted else None
    classes = dataset.target.class_names if dataset.target else classes
    dataset.report.question = question.sentence(whom, dates, classes == ["false", "true"])
    if asked.at is not None:
        notes = [f"Predicting on {when}, for {len(subjects.rows):,} in all"]
    elif strays := int(((events.times < moments.start) | (events.times >= moments.end)).sum()):
        notes.append(f"  Too far from the rest to set these times: {counted(strays, 'row')}")
    dataset.report.notes += [dataset.report.question, *notes]
    return dataset


def _moments(
    data: LabelledTables,
    encoding: RelationalEncoding,
    raw: RawDatabase,
    schema: Schema,
    asked: Asked,
    events: Rows,
    lists: bool,
) -> Moments:
    question, dates = encoding.question, raw.dates
    assert question is not None and events.times is not None

    def moment(name: str) -> float | None:
        text = getattr(asked, name)
        return None if text is None else time_of(f"--data.{name}", text, raw.tables, schema)

    # Lists read only the events and what those link to, so another table may go on for longer.
    latest = raw.end_of(*(steps_from(events.name, raw.tables) if lists else raw.tables))
    usual, most = without_strays(events.times, question.within), HELD_WINDOWS if lists else np.inf
    start, end = float(usual[0]), raw.end_of(events.name, until=usual[-1])
    if asked.at is not None:
        if data.fitted is None:
            raise UsageError("--data.at is the time of a trained model's prediction. Leave it out.")
        if asked.at == LATEST and (late := int((events.times >= end).sum())):
            raise UsageError(
                f"{events.name} has {counted(late, 'row')} long after the rest, which end before "
                f"{shown_time(end, dates)}. Give the time of the prediction as --at."
            )
        time = latest if asked.at == LATEST else moment("at")
        assert time is not None
        return Moments(start, end, time, [])
    given = moment("val_from"), moment("test_from")
    if any(border is not None and border > end for border in encoding.borders or given):
        end = raw.end_of(events.name)
    if data.refits or (data.fitted and data.fitted.origin.refitted):
        # Training runs to the end, and only the windows after that can test the model.
        encoding.borders = encoding.borders or [question.whole_until(end, dates)] * 2
    elif encoding.borders is None:
        encoding.borders = question.borders(start, end, *given, dates, most)
    elif any(new not in (None, old) for new, old in zip(given, encoding.borders, strict=True)):
        raise UsageError("A trained model keeps its --data.val_from and --data.test_from.")
    parts = question.times(start, end, encoding.borders)
    return Moments(start, end, latest, [on_the_second(times, dates) for times in parts])


def _assemble_rows(
    data: LabelledTables,
    encoding: RelationalEncoding,
    raw: RawDatabase,
    subjects: Subjects,
    expression: Expression,
    owners: np.ndarray,
    sight: Sight,
) -> tuple[Dataset, list[str]]:
    """Each example as a row to predict, and the lines that describe them."""
    assert encoding.question is not None
    within, labels, rival, notes = encoding.question.within, Labels(None), None, []
    if subjects.asked_at is None:
        subjects, labels, rival = _labelled(data, encoding, raw, expression, owners, subjects)
        notes = _described(subjects, labels, raw.dates)
    lengths = [within * factor for factor in (1 / 12, 1 / 3, 1, 2, 4)]
    lengths = [float(round(x)) or x for x in lengths] if within % 1 == 0 else lengths
    subjects = subjects._replace(lengths=lengths, first=expression.columns)
    dataset = assemble(data, encoding, raw, subjects, labels, sight)
    rows, (distinct, index) = dataset.rows, np.unique(subjects.times, return_inverse=True)
    shown = pa.array([shown_time(each, raw.dates) for each in distinct], pa.string()).take(index)
    rows.id_name, rows.shown = raw.target.schema.id, {"time": shown}
    rows.keys = pc.binary_join_element_wise(rows.ids, shown, "@")
    dataset.rivals = {} if rival is None else {LAST_WINDOW: rival}
    return dataset, notes


def _question(asked: Asked, trained: Question | None, dates: bool) -> Question:
    spans = {
        name: span_of(f"--data.{name}", given, dates)
        for name in ("within", "every", "active")
        if (given := getattr(asked, name)) is not None
    }
    named = {name: given for name in ("for_each", "target") if (given := getattr(asked, name))}
    if trained is None:
        if "within" not in spans or "target" not in named:
            raise UsageError(
                "A question needs --data.target, such as 'count(orders) > 0', and --data.within, "
                "such as 90d."
            )
        return Question.model_validate({"every": spans["within"]} | spans | named)
    for name, value in (spans | named).items():
        if name != "active" and value != getattr(trained, name):
            raise UsageError(f"The model answers another question. Leave --data.{name} out.")
    return trained.model_copy(update=spans)


def _entities(raw: RawDatabase, question: Question, times: np.ndarray) -> Subjects:
    """Those that were known at each time, and active."""
    own = raw.target
    everyone = raw.in_order(own.name, np.arange(own.size))
    if own.size * len(times) > MAX_EXAMPLES:
        raise UsageError(
            f"{own.size:,} of {own.name} at {len(times):,} times would be over "
            f"{MAX_EXAMPLES:,} examples. Lengthen --data.every."
        )
    among = partial(Presence(raw, own).among, own, raw.links, everyone)
    chosen = [everyone[among(time, question.active)] for time in times]
    return Subjects(np.concatenate([everyone[:0], *chosen]), times.repeat(list(map(len, chosen))))


def _labelled(
    data: LabelledTables,
    encoding: RelationalEncoding,
    raw: RawDatabase,
    expression: Expression,
    owners: np.ndarray,
    subjects: Subjects,
) -> tuple[Subjects, Labels, np.ndarray]:
    """Without the examples that have no label. Last comes the label of each one's last window."""
    assert encoding.question is not None and encoding.borders is not None
    events, within = raw.tables[expression.table], encoding.question.within
    assert events.times is not None
    order = np.lexsort((raw.ranks[events.name], events.times))
    order = order[(owners[order] >= 0) & ~np.isnan(events.times[order])]
    table = pa.table({ENTITY: owners} | expression.values(events)).take(order)
    when, empty = events.times[order], expression.of_none(table)
    times, firsts = np.unique(subjects.times, return_index=True)

    def window(time: float, rows: np.ndarray) -> list[pa.Array]:
        start, stop = np.searchsorted(when, on_the_second([time, time + within], raw.dates))
        entities, values = expression.of_each(table.slice(start, stop - start))
        places = np.full(raw.target.size, len(values))
        places[entities.to_numpy()] = np.arange(len(values))
        return pa.chunked_array([*values.chunks, *empty.chunks]).take(places[rows]).chunks

    at_each = list(zip(times, np.split(subjects.rows, firsts[1:]), strict=False))
    following, preceding = (
        pa.chunked_array([c for t, rows in at_each for c in window(t - back, rows)], empty.type)
        for back in (0, within)
    )
    kept = following.is_valid().to_numpy()
    subjects = subjects._replace(rows=subjects.rows[kept], times=subjects.times[kept])
    part = np.searchsorted(on_the_second(encoding.borders, raw.dates), subjects.times, side="right")
    split = Split(*(np.flatnonzero(part == index) for index in range(3)))
    if data.fitted is None and len(split.train) == 0:
        raise UsageError("No entity has a label before validation. Check the question's flags.")
    target, rival = _target(data, following.filter(kept), preceding.filter(kept))
    return subjects, Labels(target, split), rival


def _target(
    data: LabelledTables, values: pa.ChunkedArray, last: pa.ChunkedArray
) -> tuple[Target, np.ndarray]:
    kind = values.type
    if pa.types.is_nested(kind) or pa.types.is_temporal(kind):
        raise UsageError(
            f"--data.target must give a number, a truth value or a class, not {kind}. For "
            "recommendations it is `list(TABLE.COLUMN)`, with nothing but a `filter` after it."
        )
    classes = bool(data.fitted.class_names) if data.fitted else data._target_wants.classes
    if pa.types.is_boolean(kind) and not data._target_wants.values:
        numbers, before = (
            each.cast(pa.int64()).fill_null(-1).to_numpy() for each in (values, last)
        )
        return Target(numbers, ["false", "true"], []), before
    if not (classes or pa.types.is_string(kind) or pa.types.is_large_string(kind)):
        numbers, before = (each.cast(pa.float64(), False).to_numpy() for each in (values, last))
        if not np.isfinite(numbers).all():
            raise UsageError("--data.target is not finite for some entity. Check its divisions.")
        return Target(numbers, None, []), before
    if data._target_wants.values:
        raise UsageError("--data.target gives text, and regression needs a number.")
    cells = Column("label", values.cast(pa.string()), "the question", np.arange(len(values)))
    if data.fitted is None:
        target = fit_target(cells, CLASSES, Notation())
    else:
        target = reuse_target(cells, data.fitted.class_names, Notation())
    before = pc.index_in(last.cast(pa.string()), pa.array(target.class_names, pa.string()))
    return target, before.fill_null(-1).to_numpy().astype(np.int64)


def _described(subjects: Subjects, labels: Labels, dates: bool) -> list[str]:
    """Each part's times, size and base rate."""
    assert labels.split is not None and labels.target is not None
    lines, names = [], labels.target.class_names
    for title, rows in zip(PARTS, labels.split, strict=True):
        if len(rows) == 0:
            continue
        times, values = np.unique(subjects.times[rows]), labels.target.values[rows]
        when = shown_times(times, dates)
        rate = f"mean {values.mean():,.4g}, {(values == 0).mean():.1%} zero"
        if names:
            shown = 1 if len(names) == 2 else int(np.bincount(values.clip(0)).argmax())
            rate = f"{(values == shown).mean():.1%} {names[shown]}"
        lines.append(f"  {title}: {counted(len(rows), 'example')} on {when}; {rate}")
    return lines

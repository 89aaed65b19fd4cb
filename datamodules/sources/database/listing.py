"""A `list(...)` question as a graph of two kinds of node, with an edge for each event."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse

from datamodules.batching.dataset import Dataset
from datamodules.core.graph import Features, Graph, Split
from datamodules.errors import UsageError
from datamodules.network import made_features
from datamodules.network.bipartite import KINDS, with_kind
from datamodules.network.schedule import Scheduled, Window
from datamodules.sources.database.encoding import (
    EncodedTable,
    RelationalEncoding,
    fit_table,
    sample_of,
)
from datamodules.sources.database.expression import Expression
from datamodules.sources.database.feeds import Feed
from datamodules.sources.database.loading import RawDatabase
from datamodules.sources.database.presence import Presence
from datamodules.sources.database.question import (
    PARTS,
    Moments,
    add_link,
    add_values,
    entity_of_each,
    on_the_second,
    shown_times,
)
from datamodules.sources.database.rows import Rows
from datamodules.sources.database.stages import Source, Subjects, encode, feed_faults, report_of
from datamodules.tables.base import LabelledTables
from datamodules.tables.columns.names import free_columns, names_in_events, names_of
from datamodules.tables.columns.times import shown_time
from datamodules.tables.files.table import counted, folded
from datamodules.tables.labels import Labels

#: Each window of validation and test holds its own history, and what a model computes from it.
#: So by default each part has this many at most, and there is a limit on windows times events.
HELD_WINDOWS, MAX_HELD_EVENTS = 4, 200_000_000


class Listed(NamedTuple):
    """For each row of the table of `events`, its row of the table of `items`, or -1 for none."""

    events: str
    items: str
    of_each: np.ndarray


def find_items(expression: Expression, entity: str, tables: dict[str, Rows]) -> Listed:
    """The events and their items. A column that is no id or link gets a table of its values."""
    named, column = tables[expression.table], expression.listed
    assert column is not None
    if named.name == entity:
        raise UsageError(f"{column} is a column of {entity} itself. List one of its events.")
    events = _events(named, entity, tables)
    if named.times is None and not named.schema.links:
        # A link to its own values makes no event of it.
        named.schema = replace(named.schema, static=True)
    found = np.arange(events.size)
    if named is not events:
        found = entity_of_each(events, named.name, None, tables)
    passes = np.append(expression.passes(named), False)[found]
    links = {folded(link): link for link in named.schema.links}
    if folded(column) == folded(named.schema.id or ""):
        if named is events:
            raise UsageError(f"Each row of {named.name} has its own {column}. List another column.")
        return Listed(events.name, named.name, np.where(passes, found, -1))
    link = links.get(folded(column)) or add_values([named], column, tables)
    items, found = named.schema.links[link], np.append(named.links[link], -1)[found]
    if named is not events:
        add_link(events, f"{named.name}.{link}", items, found)
    return Listed(events.name, items, np.where(passes, found, -1))


def _events(named: Rows, entity: str, tables: dict[str, Rows]) -> Rows:
    """The nearest table with a time whose rows lead both to the named one and to the entity."""
    steps = {n: steps_from(n, tables) for n, rows in tables.items() if rows.times is not None}
    ways = {
        name: (to[named.name], to[entity])
        for name, to in steps.items()
        if to.get(entity) and named.name in to
    }
    nearest = [name for name, way in ways.items() if way == min(ways.values())]
    if len(nearest) > 1:
        raise UsageError(
            f"{' and '.join(nearest)} each lead from {entity} to {named.name}. In --data.target, "
            "list a column of the one that you mean."
        )
    return tables[nearest[0]] if nearest else named


def steps_from(start: str, tables: dict[str, Rows]) -> dict[str, int]:
    """How many links away each table is that can be reached."""
    steps, queue = {start: 0}, [start]
    for name in queue:
        for other in sorted(set(tables[name].schema.links.values()) - steps.keys()):
            steps[other] = steps[name] + 1
            queue.append(other)
    return steps


def assemble_lists(
    data: LabelledTables,
    encoding: RelationalEncoding,
    raw: RawDatabase,
    subjects: Subjects,
    moments: Moments,
    listed: Listed,
    owners: np.ndarray,
) -> tuple[Dataset, list[str]]:
    """The data, and the lines that describe its examples. `owners` has each event's user."""
    assert encoding.question is not None and encoding.borders is not None
    question, events = encoding.question, raw.tables[listed.events]
    assert events.times is not None
    users, items = _Kind(raw, raw.target, 0), _Kind(raw, raw.tables[listed.items], raw.target.size)
    daily = raw.dates and not (events.times % 1 > 0).any()

    def seen_until(time: float) -> float:
        return float(np.floor(time) if daily else time)

    def window(time: float) -> Window:
        end = on_the_second([time + question.within], raw.dates)[0]
        known = users.known(time, question.active), items.known(time)
        return Window(shown_time(time, raw.dates), seen_until(time), time, end, *known)

    if data.fitted is None:
        held = sum(map(len, moments.parts[1:]))
        if held > max(2 * HELD_WINDOWS, MAX_HELD_EVENTS // events.size):
            raise UsageError(
                f"Validation and the test have {held:,} windows, each with a history of up to "
                f"{events.size:,} rows, and the limit is {MAX_HELD_EVENTS:,} rows in all. Lengthen "
                "--data.within, or make --data.val_from and --data.test_from later."
            )
        _fit(raw, encoding, [users, items])
        encoding.repeats = data.repeats
        encoding.feeds = {events.name: Feed.of(events, encoding.tables[events.name], moments.end)}
    parts = zip(Split._fields, moments.parts or [np.zeros(0)] * 3, strict=True)
    windows = {stage: list(map(window, times)) for stage, times in parts}
    windows["predict"] = [window(moments.now)]
    kept = (owners >= 0) & (listed.of_each >= 0) & (events.times < seen_until(moments.now))
    edges = np.stack([users.numbers[owners[kept]], items.numbers[listed.of_each[kept]]])
    order = np.lexsort((*edges, events.times[kept]))
    encoded = encode(raw, encoding)
    blocks, sources = zip(users.features(encoded), items.features(encoded), strict=True)
    names = names_of(items.table) or names_in_events(
        free_columns(events), np.where(kept, listed.of_each, -1), items.table.size
    )
    graph = Graph(
        edges=edges[:, order],
        features=scipy.sparse.csr_array(scipy.sparse.block_diag(blocks, "csr")),
        feature_sources=[*sources[0], *sources[1]],
        node_ids=pa.concat_arrays(list(map(with_kind, (users.ids, items.ids), KINDS))),
        preprocessing=encoding.plain(),
        num_sources=raw.target.size,
        edge_time=events.times[kept][order],
        dated=raw.dates,
        item_names=names and names.take(items.order),
    )
    structure = Scheduled(
        graph,
        "undirected",
        windows=windows,
        trained_until=seen_until(on_the_second(encoding.borders, raw.dates)[0]),
        repeats=data.repeats,
        id_name=raw.target.schema.id or "id",
        source=data.fitted and Source(raw, encoding, subjects),
    )
    dataset = replace(structure.dataset(), report=report_of(raw, encoding, encoded, subjects))
    if data.fitted is not None:
        dataset.report.doubts += feed_faults(raw, encoding, subjects, Labels(None))
    return dataset, list(_described(structure, raw.dates, data.fitted is None))


class _Kind:
    """A table's rows as the nodes from `start` on, in an order that its file does not decide."""

    def __init__(self, raw: RawDatabase, table: Rows, start: int) -> None:
        assert table.ids is not None
        self.raw, self.table, self.start = raw, table, start
        self.numbers, self.order = start + raw.ranks[table.name], np.argsort(raw.ranks[table.name])
        self.ids = table.ids.take(self.order)
        self._among = partial(Presence(raw, table).among, table, raw.links, self.order)

    def known(self, time: float, active: float | None = None) -> np.ndarray:
        return (self.start + np.flatnonzero(self._among(time, active))).astype(np.int32)

    def described_by(self, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """These rows, and those that they link to. One with a time might tell of the future."""
        yield self.table.name, rows
        for column, other in sorted(self.table.schema.links.items()):
            if self.raw.tables[other].times is None:
                yield other, self.table.links[column][rows]

    def features(self, encoded: Mapping[str, EncodedTable]) -> tuple[Features, list[str]]:
        """The features, and the column behind each. Ids stand in where there is no column."""
        blocks, sources = [], []
        for name, rows in self.described_by(self.order):
            if any(encoded[name].sources):
                block = scipy.sparse.csr_array(encoded[name].features, copy=True)
                block.resize(block.shape[0] + 1, block.shape[1])  # An empty link reads this row.
                blocks.append(block[rows])
                sources += encoded[name].sources
        if not blocks:
            signs, sources, _ = made_features.from_ids(self.ids.to_numpy(zero_copy_only=False))
            blocks.append(scipy.sparse.csr_array(signs))
        blocks.append(scipy.sparse.csr_array(np.ones((len(self.ids), 1), np.float32)))
        return scipy.sparse.hstack(blocks, "csr"), [*sources, "kind of node"]


def _fit(raw: RawDatabase, encoding: RelationalEncoding, kinds: list[_Kind]) -> None:
    """Fits the encoders of users' and items' columns, on the rows known before validation."""
    assert encoding.borders is not None
    seen = dict.fromkeys(raw.tables, np.zeros(0, np.int64))
    for kind in kinds:
        known = kind.order[kind.known(encoding.borders[0]) - kind.start]
        for name, rows in kind.described_by(known):
            seen[name] = np.union1d(seen[name], rows[rows >= 0])
    encoding.tables = {
        name: fit_table(rows, sample_of(raw.in_order(name, seen[name])))
        for name, rows in raw.tables.items()
    }


def _described(structure: Scheduled, dates: bool, learns: bool) -> Iterator[str]:
    """Each part's times and size."""
    for title, stage in zip(PARTS, Split._fields, strict=True):
        if not (windows := structure.windows[stage]):
            continue
        wanted = list(map(structure.wanted, windows))
        when = shown_times(np.array([window.start for window in windows]), dates)
        if count := sum(len(np.unique(pairs[:, 0])) for pairs in wanted):
            size = f"mean {sum(map(len, wanted)) / count:.1f} of {len(windows[-1].items):,} items"
            yield f"  {title}: {counted(count, 'list')} on {when}; {size}"
        elif learns:
            raise UsageError(
                f"{title} is on {when}, and nobody has an item to list there. Check --data.target, "
                "lengthen --data.within, or move --data.val_from and --data.test_from."
            )

"""Requests about linked tables: known rows, a question at another time, and new rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Needs
from datamodules.core.rows import Rows
from datamodules.errors import UsageError, check_choice
from datamodules.relational.growth import GrownWindows, Inserted
from datamodules.relational.sampler import RelationalSampler
from datamodules.relational.tables import BEFORE_ALL
from datamodules.sources.database.encoding import encode_table
from datamodules.sources.database.loading import end_after, time_of
from datamodules.sources.database.new_links import grown_links
from datamodules.sources.database.new_rows import Known, NewRows
from datamodules.sources.database.presence import Presence
from datamodules.sources.database.schema import Schema
from datamodules.sources.database.stages import LATEST, Source
from datamodules.tables.columns.times import shown_time
from datamodules.tables.files.table import Table, quoted
from datamodules.tables.id_index import all_found
from datamodules.tables.intake import Intake, Limits, Scene, check_asked, has_rows

# Scoring this many takes about a second, and then each costs a look-up.
_SCORED_AT_ONCE = 100_000


class DatabaseIntake(Intake):
    """`rows` maps tables to their new rows, and `nodes` are those of the table to predict."""

    keywords: tuple[str, ...] = ("rows", "nodes")

    def __init__(self, data: GraphDataModule, needs: Needs, limits: Limits) -> None:
        super().__init__(data, needs, limits)
        structure: Any = data.dataset.structure
        # The data of training, which a run may still hold, has not kept its tables.
        source: Source = structure.source or data.read().structure.source  # type: ignore[union-attr]
        (self.raw, self.encoding, self.subjects), self._structure = source, structure
        raw, encoders = self.raw, self.encoding.tables
        self.tables = {name: Known(rows, encoders[name], raw) for name, rows in raw.tables.items()}
        self.target, self.presence = raw.target.name, Presence(raw, raw.target)
        self.now = float(self.subjects.times.max())
        read = partial(time_of, "--at", tables=raw.tables, schema=Schema({}))
        self._time_of = lru_cache(read)  # Reading a date would be a sixth of a request's time.
        self.computes_once = len(self.rows) <= _SCORED_AT_ONCE
        if self.encoding.question:
            self.keywords += ("at",)
        else:
            self.tables[self.target].index = self.indexes[0]

    def scene(self, ids: list[str] | None, inputs: Mapping[str, Any]) -> Scene:
        if ids and self.computes_once and not inputs and self.indexes[0].find(ids).min() >= 0:
            return super().scene(ids, inputs)
        raw, old = self.raw, self._structure.tables
        new = NewRows(raw, self.tables, given := self.given(inputs))
        if ids is None:
            check_asked(asked := self.concerned(new, given))
        else:
            asked = all_found(new.find(self.target, ids), ids, f"row of {self.target} with the id")
        rows, order = np.unique(asked, return_inverse=True)
        links, features = grown_links(new, old.schema["fanout"]), list[Any](old.features)
        for name, each in new.tables.items():
            place, encoder = list(raw.tables).index(name), self.encoding.tables[name]
            features[place] = Inserted(features[place], encode_table(each, encoder).features)
        times = self._times(new, links, rows, inputs.get("at"))
        tables = replace(old, features=features, links=links, times=times)
        tables.subjects = tables.ranks = rows
        named = Rows(np.empty((len(rows), 0)), ids=new.ids(self.target, rows), input_order=order)
        named.id_name, named.shown = self.rows.id_name, self._shown(new, rows, times)
        sampler = RelationalSampler(GrownWindows(self._structure.windows, tables), named.features)
        scored = np.arange(len(rows))
        sampler.reach(sampler.seeds(scored), self.needs.hops, self.limits.check_neighbourhood)
        known = None if self.encoding.question else np.where(rows < raw.target.size, rows, -1)
        return Scene(sampler, scored, named, known)

    def date(self) -> str | None:
        """That of the latest row."""
        if not (times := [each.last[0] for each in self.tables.values() if len(each.last)]):
            return super().date()
        dates = any(each.dates for each in self.tables.values())
        return shown_time(max(times), dates).replace(" ", "T")

    def given(self, inputs: Mapping[str, Any]) -> dict[str, Table]:
        frames = inputs.get("rows", {})
        if not isinstance(frames, Mapping):
            raise UsageError(f"--rows maps tables to their new rows, as {{{self.target!r}: ...}}.")
        frames = {check_choice("A table of --rows", n, self.tables): x for n, x in frames.items()}
        if "nodes" in inputs and self.target in frames:
            raise UsageError(f"Both --nodes and --rows hold rows of {self.target}. Give one.")
        frames |= {self.target: inputs["nodes"]} if "nodes" in inputs else {}
        return {name: self.table(frame, name) for name, frame in frames.items() if has_rows(frame)}

    def concerned(self, new: NewRows, given: dict[str, Table]) -> np.ndarray:
        """The new rows of the table to predict, or else the rows of it that new rows link to."""
        if self.target in given:
            return self.raw.target.size + np.arange(len(given[self.target]))
        linked = [np.array([-1])]
        for rows in new.tables.values():
            linked += [rows.links[c] for c, x in rows.schema.links.items() if x == self.target]
        return pd.unique(np.concatenate(linked))[1:]

    def _times(self, new: NewRows, links: list[Any], rows: np.ndarray, at: object) -> np.ndarray:
        """The time that each of these rows of the table to predict sees up to."""
        raw, question, own = self.raw, self.encoding.question, new.whole[self.target]
        last = {name: each.last for name, each in self.tables.items()}
        for name, each in new.tables.items():
            last[name] = np.append(last[name], [] if each.times is None else each.times)
            last[name] = last[name][~np.isnan(last[name])]
        if question:
            times = np.full(len(rows), now := self._moment(at, end_after(last.values())))
            if not (present := self.presence.among(own, links, rows, now, question.active)).all():
                raise UsageError(
                    f"{quoted(new.ids(self.target, rows[~present])[0])} was not "
                    f"{'active' if question.active else 'known'} on {shown_time(now, raw.dates)}, "
                    "so the question is not about it."
                    + " It needs an earlier row that links to it."
                    * (own.times is None)
                )
        elif own.times is not None:
            times = np.nan_to_num(own.times[rows], nan=BEFORE_ALL)
        else:
            grown = (x.new.times for x, y in zip(links, raw.links, strict=True) if x is not y)
            latest = max((x.max() for x in grown if raw.end == raw.cap == np.inf), default=-np.inf)
            times = np.full(len(rows), max(self.now, np.nextafter(latest, np.inf)))
        for name, feed in self.encoding.feeds.items() if times.max() > self.now else ():
            stale = feed.silent(raw.tables[name], last[name].max(), times.max())
            if stale and raw.end == np.inf and not self.data.accept_drift:
                raise UsageError(f"{stale} Load newer data, or pass --data.accept_drift true.")
        return times

    def _moment(self, at: object, end: float) -> float:
        """`end` is just after the latest row, old or new."""
        if at not in (None, LATEST):
            return self._time_of(str(at))
        if at is None and self.subjects.asked_at != LATEST:
            return self.now
        periods, dates = [feed.period for feed in self.encoding.feeds.values()], self.raw.dates
        if at is None and end > self.now + max(periods, default=np.inf):
            raise UsageError(
                f"The new rows go on long after the rest, which end before "
                f"{shown_time(self.now, dates)}. Give the time of the prediction as --at."
            )
        return end

    def _shown(self, new: NewRows, rows: np.ndarray, times: np.ndarray) -> dict[str, pa.Array]:
        if self.encoding.question:
            return {"time": pa.array([shown_time(times[0], self.raw.dates)] * len(rows))}
        size, shown = self.raw.target.size, {}
        for name, cells in self.rows.shown.items():
            shown[name] = pa.array(cells.take(rows[rows < size]).to_pylist(), cells.type)
            if len(later := rows[rows >= size] - size):
                own = new.tables[self.target]
                added = own.key(name if own.has(name) else f"({name})", "").text.take(later)
                shown[name] = pa.concat_arrays([shown[name], *added.chunks])
        return shown

    def examples(self) -> dict[str, Any]:
        """A new row for each table, which links to the others."""
        listed = {name: known for name, known in self.tables.items() if not known.grows}
        ids, frames = {name: known.index.free_id() for name, known in listed.items()}, {}
        for name, known in listed.items():
            rows, cells = known.rows, self.encoding.tables[name].example()
            first = map(rows.table.taking(np.zeros(1, int)).column, known.needed)
            keys = {each.name: each.text[0].as_py() for each in first if each.name not in cells}
            new: dict[Any, object] = {rows.schema.id: ids[name]}
            links = {c: x for c, x in known.links.items() if c not in rows.schema.composites}
            new |= {column: ids[x] for column, x in links.items() if x in ids and x != name}
            if rows.schema.time and len(known.last):
                time = min(known.last[0], self.now - 1) if self.encoding.question else known.last[0]
                number = time / (rows.schema.time_scale or 1)
                new[rows.schema.time] = shown_time(time, True) if known.dates else number
            for key in filter(None, new):
                keys[rows.key(rows.schema.composites.get(key, [key])[-1], "").name] = new[key]
            frames[name] = pd.DataFrame([keys | cells])
        at = {"at": shown_time(self.now, self.raw.dates)} if self.encoding.question else {}
        return {"rows": frames} | at

"""Which rows of a table a question is about at some time: those known by then, and active."""

from collections.abc import Sequence

import numpy as np

from datamodules.relational.tables import ALWAYS, Links, ends_before
from datamodules.sources.database.loading import RawDatabase
from datamodules.sources.database.rows import Rows


class Presence:
    def __init__(self, raw: RawDatabase, table: Rows) -> None:
        place, self._dates = list(raw.tables).index(table.name), raw.dates
        self._pointing = [
            (number, raw.is_daily(links))
            for number, (each, links) in enumerate(zip(raw.relations, raw.links, strict=True))
            if each["parent"] == place and each["many"] and (links.times > ALWAYS).any()
        ]

    def among(
        self,
        table: Rows,
        links: Sequence[Links],
        rows: np.ndarray,
        time: float,
        active: float | None = None,
    ) -> np.ndarray:
        """A mask over `rows`. With `active`, each needs a row in that span before `time`."""
        met, recent = np.zeros((2, len(rows)), bool)
        for number, daily in self._pointing:
            each, now = links[number], np.full(len(rows), time)
            end = ends_before(each, rows, np.floor(now) if daily else now)
            met |= end > each.indptr[rows]
            if active:
                recent |= end > ends_before(each, rows, now - active)
        born = np.full(len(rows), np.nan) if table.times is None else table.times[rows]
        born = np.where((born % 1 == 0) & self._dates, np.nextafter(born + 1, -np.inf), born)
        known = np.where(np.isnan(born), met, born < time)
        return known & recent if active else known

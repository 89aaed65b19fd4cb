"""Chooses what a row's windows sum up: which relations, which columns and how far back."""

from collections.abc import Collection

import numpy as np

from datamodules.core.graph import Features
from datamodules.core.spec import History, Measure, RelationalSpec
from datamodules.relational.tables import ALWAYS, Links, counted_relations, follows
from datamodules.tables.columns.categories import CategoryColumn
from datamodules.tables.columns.numbers import NumberColumn
from datamodules.tables.encoder import TableEncoder

#: Of one table, and of all histories together.
MAX_MEASURES, MAX_MEASURES_IN_ALL = 16, 48
_CATEGORIES_OF_A_COLUMN = 4
_DAYS = (1.0, 7.0, 30.0, 90.0, 180.0, 365.0, 1095.0)


def lengths_within(span: float, dates: bool) -> list[float]:
    """Five windows for a history that is this long."""
    if dates and span > _DAYS[4]:
        return [days for days in _DAYS if days < span][-5:]
    return [span / part for part in (100, 30, 10, 4, 2)]


def measures_of(
    encoder: TableEncoder, sources: list[str], seen: Features, first: Collection[str]
) -> list[Measure]:
    """Amounts, and then the commonest categories. The columns named `first` go before those.

    Args:
        sources: The column behind each feature.
        seen: The features of the rows that training may see.
    """
    found: list[tuple[int, Measure]] = []
    filled = np.asarray((seen != 0).sum(axis=0))
    for column in encoder.columns:
        start = sources.index(column.name) if column.name in sources else -1
        base = Measure(column=column.name, category=None, feature=start, gap=-1, mean=0.0, std=1.0)
        late = 2 * (column.name not in first)
        if isinstance(column, NumberColumn) and column.kind != "date" and column.std:
            gap = start + 1 if column.gaps else -1
            found.append((late, base | {"gap": gap, "mean": column.mean, "std": column.std}))
        elif isinstance(column, CategoryColumn) and column.width > 1:
            common = np.argsort(-filled[start : start + column.width], kind="stable").tolist()
            for place in common[: min(_CATEGORIES_OF_A_COLUMN, column.width - 1)]:
                name = column.categories[place]
                found.append((late + 1, base | {"category": name, "feature": start + place}))
    return [measure for _, measure in sorted(found, key=lambda pair: pair[0])]


def choose_histories(
    schema: RelationalSpec, links: list[Links], measures: list[list[Measure]], lengths: list[float]
) -> list[History]:
    """Those of the row to predict, and then those of each row that it points to."""
    relations, target = schema["relations"], schema["target"]
    starts: list[tuple[int | None, int]] = [(None, target)]
    starts += [
        (number, each["child"])
        for number, each in enumerate(relations)
        if follows(each, target) and not each["many"]
    ]
    ways = [(via, number) for via, table in starts for number in counted_relations(schema, table)]
    most = min(MAX_MEASURES, max(1, MAX_MEASURES_IN_ALL // max(len(ways), 1)))
    return [
        History(
            via=via,
            relation=number,
            lengths=lengths if (links[number].times > ALWAYS).any() else [],
            measures=measures[relations[number]["child"]][:most],
        )
        for via, number in ways
    ]

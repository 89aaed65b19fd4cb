"""What a schema leaves open that could show a model the future, or hide an input from it."""

from collections.abc import Iterator

import numpy as np

from datamodules.questions import ask
from datamodules.sources.database.loading import ALL, RawDatabase
from datamodules.sources.database.rows import Rows
from datamodules.sources.database.times import ask_about_scales
from datamodules.tables.files.table import counted

#: More links to missing rows than this share suggest ids that are written in two ways.
MOST_STRAY_LINKS = 0.25


def reached(raw: RawDatabase) -> list[str]:
    """The tables that links lead to from the target's."""
    names = list(raw.tables)
    found = [names.index(raw.target.name)]
    for table in found:
        found += {each["child"] for each in raw.relations if each["parent"] == table} - {*found}
    return [names[table] for table in found]


def ask_before_training(raw: RawDatabase, until: str | None, dated: bool, inferred: bool) -> None:
    """`dated` says whether the rows to predict have a time."""
    target, used = raw.target.name, reached(raw)
    ask_about_scales(raw.tables)
    if not dated and until is None and raw.latest > -1e299:
        ask(
            f"{target} has no time, so its rows would see all rows of the other tables, even any "
            "that followed from the target. Give the date on which you would have predicted as "
            f"--data.until, or --data.until {ALL} if no row can give the target away."
        )
    for name, rows in raw.tables.items():
        if name not in used:
            if not inferred:
                ask(f"No links lead from {target} to {name}. Add `links`, or remove that table.")
            continue
        settled = rows.times is not None or rows.schema.static or (rows is raw.target and not dated)
        if rows.links and not settled and (dated or raw.end < np.inf):
            ask(_needs_time(rows, raw))
        for column, share in rows.strays.items():
            if share > MOST_STRAY_LINKS and not rows.schema.keeps_strays:
                ask(
                    f"{share:.0%} of the values of {name}.{column} are no id of "
                    f"{rows.schema.links[column]}. If both are written alike, and such rows are "
                    f"to stay without that link, give {name} `stray_links: any`."
                )


def _needs_time(rows: Rows, raw: RawDatabase) -> str:
    ways = ["`time: COLUMN`"]
    for column, other in rows.schema.links.items():
        if raw.tables[other].times is not None and len(ways) == 1:
            ways.append(f"`time: {{from: {column}}}` if a row follows its row of {other}")
            ways.append(f"`time: {{with: {column}}}` if it comes with it, as an order's lines do")
    return (
        f"{rows.name} has no time, so every prediction would see all its rows, even later ones. "
        f"Give it {', '.join(ways)}, or `time: static` if its rows were always known."
    )


def holds_only_labels(raw: RawDatabase, has_features: bool) -> bool:
    """Whether the target's rows are questions about other rows, and no events themselves."""
    own = raw.target
    pointed_to = any(own.name in rows.schema.links.values() for rows in raw.tables.values())
    if own.schema.labels is not None or len(own.links) != 1 or pointed_to:
        return bool(own.schema.labels)
    if has_features and _is_grid(own):
        ask(
            f"{own.name} has a row for each of many ids at a few regular dates. If those are "
            "labels, give it `labels: true`, so that no row is taken for an event. If they are "
            "events, such as monthly bills, give it `labels: false`."
        )
    return not has_features


def _is_grid(rows: Rows) -> bool:
    if rows.times is None or not rows.dates:
        return False
    times, (linked,) = np.unique(rows.times[~np.isnan(rows.times)]), rows.links.values()
    if len(times) < 2 or rows.size < 10 * len(times) or np.diff(times).min() < 7:
        return False
    return len(np.unique(np.searchsorted(times, rows.times) + len(times) * linked)) == rows.size


def hidden_rows(raw: RawDatabase, is_question: bool) -> Iterator[str]:
    for name in reached(raw):
        rows = raw.tables[name]
        if rows.times is not None and (unknown := int(np.isnan(rows.times).sum())):
            alone = ", and such a row itself sees only tables without a time"
            alone *= rows is raw.target and not is_question
            count = counted(unknown, "row")
            yield f"{name} has {count} without a time. No other row sees one{alone}."

"""A checkpoint's predictions as a table, for `zoo predict` and `zoo.predict`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from datamodules.errors import check_range
from datamodules.storage.addresses import SqlTable
from zoo.config.flags import Flag
from zoo.config.python_messages import worded
from zoo.outputs import sql, tables
from zoo.outputs.destinations import check_spares
from zoo.runs.restored import restore


def prediction_table(
    flags: Sequence[str | Flag],
    output: str | os.PathLike | None,
    table: str | None = None,
    **options: Any,
) -> pa.Table | None:
    """Predict, and write `output` if there is one. Only a job's first process gets the table.

    Args:
        table: The table to write, if `output` is a database.
        options: `pairs`, `top_k`, `threshold` and `coverage`, where `None` is not given.
    """
    given = {name: value for name, value in options.items() if value is not None}
    check_range("--top_k", given.get("top_k"), at_least=1)
    check_range("--threshold", given.get("threshold"), at_least=0, at_most=1)
    check_range("--coverage", given.get("coverage"), above=0, below=1)
    file = place if isinstance(place := sql.destination(output, table), Path) else None
    if file:
        check_spares(file, [given["pairs"]] if "pairs" in given else [])
    predictor = restore(flags, file, predicts=True)
    if isinstance(place, SqlTable):
        sql.check_unread(place, predictor.data.input_tables())
    remarks = predictor.model.task.check_options(**given)
    if (scores := predictor.table(**given)) is None:
        return None
    for remark in remarks:
        print(worded(remark))
    if isinstance(place, SqlTable):
        sql.write_scores(scores, place)
    elif place:
        tables.write_table(scores, place)
    if place:
        print(f"Wrote {len(scores):,} rows to {place}")
    return scores

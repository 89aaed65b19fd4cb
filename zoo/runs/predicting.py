"""A checkpoint's predictions as a table, for `zoo predict` and `zoo.predict`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from datamodules.storage.addresses import SqlTable
from datamodules.tables.intake import Limits
from zoo.config.flags import Flag
from zoo.config.python_messages import worded
from zoo.outputs import sql, tables
from zoo.outputs.destinations import check_spares
from zoo.predictor import check_ranges
from zoo.runs.restored import restore


def prediction_table(
    flags: Sequence[str | Flag],
    output: str | os.PathLike | None,
    table: str | None = None,
    nodes: Any = None,
    **options: Any,
) -> pa.Table | None:
    """Predict, and write `output` if there is one. Only a job's first process gets the table.

    Args:
        table: The table to write, if `output` is a database.
        nodes: The ids to predict for, if not all.
        options: `pairs`, `top_k`, `threshold` and `coverage`, where `None` is not given.
    """
    given = {name: value for name, value in options.items() if value is not None}
    check_ranges(given)
    file = place if isinstance(place := sql.destination(output, table), Path) else None
    if file:
        check_spares(file, [given["pairs"]] if "pairs" in given else [])
    predictor = restore(flags, file, predicts=True)
    if isinstance(place, SqlTable):
        sql.check_unread(place, predictor.data.input_tables())
    remarks = predictor.model.task.check_options(**given)
    if nodes is None:
        scores = predictor.table(**given)
    else:
        unlimited = Limits(sys.maxsize, sys.maxsize)
        scores = predictor.responder(unlimited).answer(given | {"ids": nodes})
    if scores is None or not predictor.is_first:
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

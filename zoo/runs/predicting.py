"""A checkpoint's predictions: all as one table, or a few for each request."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from datamodules.errors import UsageError
from datamodules.storage.addresses import SqlTable
from datamodules.tables.intake import Limits
from zoo.config.flags import Flag, split
from zoo.config.python_messages import worded
from zoo.outputs import sql, tables
from zoo.outputs.destinations import check_spares
from zoo.responder import LinkResponder, Responder, check_ranges
from zoo.runs.restored import Restored, restore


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
        scores = _responder(predictor, unlimited).answer(given | {"ids": nodes})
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


def load_responder(args: Sequence[str | Flag], limits: Limits) -> Responder:
    """For `zoo.Predictor` and the server."""
    if not re.fullmatch(r"1|\[\d+\]", str(dict(split(args)).get("trainer.devices", 1))):
        raise UsageError("A predictor runs on one device. Leave --trainer.devices out.")
    return _responder(restore(args, predicts=True), limits)


def _responder(restored: Restored, limits: Limits) -> Responder:
    """This process answers alone, and the model stays on its device."""
    plugin = restored.trainer.precision_plugin
    plugin.convert_module(restored.model).to(restored.trainer.strategy.root_device)
    kind = LinkResponder if restored.data.wants.links else Responder
    return kind(restored.model, restored.data, limits, plugin.forward_context)

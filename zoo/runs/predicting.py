"""A checkpoint's predictions as a table, for `zoo predict` and `zoo.predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from datamodules.errors import check_range
from zoo.config.flags import Flag
from zoo.config.python_messages import worded
from zoo.outputs import tables
from zoo.outputs.destinations import check_output, check_spares
from zoo.runs.restored import restore


def prediction_table(
    flags: Sequence[str | Flag], output: Path | None, **options: Any
) -> pa.Table | None:
    """Predict, and write `output` if there is one. Only a job's first process gets the table.

    Args:
        options: `pairs`, `top_k`, `threshold` and `coverage`, where `None` is not given.
    """
    given = {name: value for name, value in options.items() if value is not None}
    check_range("--top_k", given.get("top_k"), at_least=1)
    check_range("--threshold", given.get("threshold"), at_least=0, at_most=1)
    check_range("--coverage", given.get("coverage"), above=0, below=1)
    if output:
        check_output(output)
        check_spares(output, [given["pairs"]] if "pairs" in given else [])
    predictor = restore(flags, output, predicts=True)
    remarks = predictor.model.task.check_options(**given)
    if (table := predictor.table(**given)) is None:
        return None
    for remark in remarks:
        print(worded(remark))
    if output:
        tables.write_table(table, output)
        print(f"Wrote {len(table):,} rows to {output}")
    return table

"""`zoo.explain`."""

import os
from collections.abc import Iterable
from datetime import date
from typing import Any

import pandas as pd

from zoo.api.keywords import checkpoint_flags, output_file
from zoo.config.python_messages import in_python
from zoo.config.unknown_flags import offering
from zoo.reports.explaining import explanation_table
from zoo.runs.library_noise import without_noise


@in_python()
@offering("nodes", "at", "output")
@without_noise()
def explain(
    ckpt_path: str | os.PathLike,
    data: Any = None,
    *,
    nodes: Iterable[str | int] | str | int = (),
    at: str | float | date | None = None,
    output: str | os.PathLike | None = None,
    safe: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """What drives a checkpoint's predictions, with the rows and columns that `zoo explain` writes.

    Args:
        ckpt_path: A checkpoint, a run folder, or what `zoo.fit` returned.
        data: Other data, as for `zoo.predict`.
        nodes: The ids of the nodes, graphs or entities to explain. Without any, the model overall.
        at: For a question, the time of the prediction. By default just after the latest row.
        output: A .csv, .parquet or .html file to write as well.
        safe: Refuse someone else's checkpoint if it names any class but the registered ones.
        settings: Any other flag of `zoo explain`.
    """
    ids = nodes if isinstance(nodes, Iterable) and not isinstance(nodes, str) else [nodes]
    flags = checkpoint_flags(ckpt_path, data, at, safe=safe, **settings)
    return explanation_table(flags, list(map(str, ids)), output_file(output)).to_pandas()

"""`zoo.predict`."""

import os
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from zoo.api.keywords import checkpoint_flags
from zoo.config.python_messages import in_python
from zoo.config.unknown_flags import offering
from zoo.runs.library_noise import without_noise
from zoo.runs.predicting import prediction_table


@in_python()
@offering("threshold", "top_k", "output")
@without_noise()
def predict(
    ckpt_path: str | os.PathLike,
    data: Any = None,
    *,
    output: str | os.PathLike | None = None,
    table: str | None = None,
    nodes: Sequence[str | int] | None = None,
    at: str | float | date | None = None,
    threshold: float | None = None,
    coverage: float | None = None,
    pairs: pd.DataFrame | str | os.PathLike | None = None,
    top_k: int | None = None,
    safe: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """A checkpoint's predictions, with the rows and columns that `zoo predict` writes.

    Args:
        ckpt_path: A checkpoint, a run folder, or what `zoo.fit` returned.
        data: Another graph, as `zoo.fit` takes it. A mapping changes only the settings it names.
        output: A .csv or .parquet file to write as well, or a database's file or URL.
        table: The table to write, if `output` is a database.
        nodes: The ids to predict for. By default all. For many such calls, use `zoo.Predictor`.
        at: For a question, the time of the prediction. By default just after the latest row.
        threshold: The least probability at which the positive class is predicted.
        coverage: The share of true values that a regression's intervals hold.
        pairs: For a link model, the pairs of node ids to score: a file or a data frame.
        top_k: For a link model, how many new links to list for each node.
        safe: Refuse someone else's checkpoint if it names any class but the registered ones.
        settings: Any other flag of `zoo predict`, such as `trainer={"accelerator": "cpu"}`.
    """
    flags = checkpoint_flags(ckpt_path, data, at, safe=safe, **settings)
    with TemporaryDirectory() as folder:
        if isinstance(pairs, pd.DataFrame):
            frame, pairs = pairs, Path(folder, "pairs.parquet")
            frame.rename(columns=str).to_parquet(pairs, index=False)
        options = {"threshold": threshold, "coverage": coverage, "pairs": pairs, "top_k": top_k}
        scores = prediction_table(flags, output, table, nodes, **options)
    return pd.DataFrame() if scores is None else scores.to_pandas()

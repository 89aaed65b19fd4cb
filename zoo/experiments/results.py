"""The files of a benchmark's folder."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from datamodules.errors import UsageError
from zoo.experiments import render
from zoo.experiments.summary import compare, summarise
from zoo.outputs.tables import write_table
from zoo.storage.atomic import refresh, write_text

#: A run's cells in results.csv, by column.
Row = dict[str, Any]

RESULTS = "results.csv"
#: A column for each option of a grid follows these, and then one for each metric.
COLUMNS = ["model", "data", "seed", "recipe", "variant", "task", "split", "split_index"]
COLUMNS += ["direction", "epochs", "best_epoch", "seconds", "device", "status", "error", "run"]
COLUMNS += ["headline"]
_COUNTS = ["seed", "split_index", "epochs", "best_epoch"]
_TEXT = [name for name in COLUMNS if name not in (*_COUNTS, "seconds")]


def as_frame(rows: list[Row]) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    metrics = sorted(name for name in frame.columns if "/" in name)
    options = [name for name in frame.columns if name.startswith("grid.")]
    return _typed(frame.reindex(columns=COLUMNS + options + metrics))


def read_runs(path: Path) -> pd.DataFrame:
    """A results.csv, with empty text and NaN numbers where values are missing."""
    try:
        frame = pd.read_csv(
            path,
            dtype=dict.fromkeys(_TEXT, str),
            keep_default_na=False,
            na_values=[""],
        )
        return _typed(frame)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"Cannot read {path} as a benchmark's results: {error}") from error


def write_frame(frame: pd.DataFrame, path: Path) -> None:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    refresh(path, lambda target: write_table(table, target))


def write_results(runs: pd.DataFrame, folder: Path) -> None:
    write_frame(runs, folder / RESULTS)


def write_summary(
    runs: pd.DataFrame, folder: Path, metric: str | None = None
) -> list[render.Table]:
    """Write the statistics in every format, and return them as tables of text."""
    summary, comparisons = summarise(runs, metric), compare(runs, metric)
    tables = render.tables(summary, comparisons)
    write_frame(summary, folder / "summary.csv")
    write_frame(comparisons, folder / "comparisons.csv")
    overview = render.overview(summary)
    write_text(folder / "summary.tex", render.latex(overview))
    write_text(folder / "details.tex", "\n".join(map(render.latex, tables)))
    tables += [overview] if len(overview.header) > 2 else []
    write_text(folder / "summary.md", "\n".join(map(render.markdown, tables)))
    return tables


def _typed(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame if "headline" in frame else frame.assign(headline="")
    text = {name: frame[name].astype(object).fillna("").astype(str) for name in _TEXT}
    numbers = {name: float for name in frame.columns if "/" in name} | {"seconds": float}
    return frame.assign(**text).astype(numbers | dict.fromkeys(_COUNTS, "Int64"))

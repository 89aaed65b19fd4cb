"""A finished run, as Python sees it."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from datamodules.errors import UsageError
from zoo.checkpoint import load
from zoo.config.python_messages import in_python
from zoo.module import GraphModule
from zoo.storage.json_files import read_record
from zoo.storage.records import Result


class Run:
    """What `zoo.fit` returns. `Run(folder)` opens an earlier run, and a run serves as a path."""

    def __init__(self, folder: str | os.PathLike, safe: bool = True) -> None:
        #: The run's folder.
        self.dir = Path(folder).expanduser().absolute()
        #: The graph of training, if `zoo.fit` got it as an object that the folder cannot hold.
        self.data: Any = None
        self._safe = safe
        # `history` as training held it, which a job's other processes have too.
        self._epochs: list[dict[str, float]] = []

    @cached_property
    def result(self) -> Result:
        """The content of result.json."""
        path = self.dir / "result.json"
        if not path.is_file():
            raise UsageError(f"{self.dir} holds no finished run, for it has no {path.name}.")
        return read_record(Result, path)

    @property
    def metrics(self) -> dict[str, float | None]:
        """The kept epoch's scores, by names such as `test/acc`."""
        return self.result["metrics"]

    @cached_property
    def model(self) -> GraphModule:
        """The model with the kept weights, in evaluation mode."""
        with in_python():
            return load(self.dir, self._safe)

    @property
    def history(self) -> pd.DataFrame:
        """The content of metrics.csv: a row for each epoch."""
        return pd.read_csv(self.dir / "metrics.csv")

    def __fspath__(self) -> str:
        return str(self.dir)

    def __repr__(self) -> str:
        return f"Run({str(self.dir)!r})"

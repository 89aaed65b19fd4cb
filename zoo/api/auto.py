"""`zoo.auto`."""

import os
import time
from collections.abc import Sequence
from typing import Any

import pandas as pd

from zoo.api.keywords import as_flags, output_folder
from zoo.config.python_messages import in_python
from zoo.config.unknown_flags import offering
from zoo.experiments.auto.search import Search
from zoo.experiments.auto.verdict import LEADERBOARD
from zoo.experiments.pools.choice import pool_for
from zoo.runs.finished import Run


class AutoRun(Run):
    """A run whose model is the one that `zoo.auto` chose."""

    @property
    def leaderboard(self) -> pd.DataFrame:
        """What was kept, and then every candidate from the best on validation down."""
        return pd.read_csv(self.dir / LEADERBOARD)


@in_python()
@offering("minutes", "metric", "devices", "cluster")
def auto(
    data: Any = None,
    *,
    minutes: float = 5,
    metric: str | None = None,
    run_dir: str | os.PathLike | None = None,
    devices: Sequence[str] | int | None = None,
    workers: int | None = None,
    cluster: Any = None,
    **settings: Any,
) -> AutoRun:
    """Try baselines and GNNs on validation, and test the best or their blend, as `zoo auto` does.

    Args:
        data: Whatever `zoo.fit` takes as its data.
        minutes: The budget for the whole search.
        metric: The validation metric that chooses. By default what `zoo.fit` would monitor.
        run_dir: The folder. Repeat the call with it to resume, or to go on with more minutes.
        devices: A count, or names such as cuda:0.
        workers: Processes in all. By default one for each device.
        cluster: In place of those two: a Dask scheduler's address, or a Dask cluster or client.
        settings: Any other flag of `zoo auto`, such as `seed_everything` or `wandb`.
    """
    home, started = output_folder(run_dir, "auto"), time.monotonic()
    pool = pool_for(devices, workers, cluster)
    search = Search(as_flags(data=data, **settings), home, minutes, metric, started)
    search.run(pool)
    run = AutoRun(home)
    run.data = data if search.config.objects("data") else None
    return run

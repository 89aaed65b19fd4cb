"""`zoo.tune`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from zoo.api.keywords import as_flags, output_folder
from zoo.config.python_messages import in_python
from zoo.config.unknown_flags import offering
from zoo.experiments.pools.choice import pool_for
from zoo.experiments.tune import Search
from zoo.runs.library_noise import without_noise


@in_python()
@offering("trials", "seeds", "devices", "cluster", "output")
@without_noise()
def tune(
    model: Any = None,
    data: Any = None,
    *,
    trials: int = 50,
    seeds: int = 3,
    space: Mapping[str, Any] | str | os.PathLike | None = None,
    metric: str | None = None,
    no_pruning: bool = False,
    same_weights: bool = False,
    output: str | os.PathLike | None = None,
    devices: Sequence[str] | int | None = None,
    workers: int | None = None,
    cluster: Any = None,
    **settings: Any,
) -> pd.DataFrame:
    """Search a model's settings on validation as `zoo tune` does, and return a row for each trial.

    The frame's `attrs["best"]` is the path of best.yaml, for `zoo.fit(config=...)`.

    Args:
        model: As `zoo.fit` takes it. The settings that it gives are not searched.
        data: As `zoo.fit` takes it.
        trials: In the whole study, so that repeating a call finishes it.
        seeds: Runs in each trial.
        space: A mapping or a file that overrides the model's search space.
        metric: Such as val/auroc. By default the task's main metric.
        no_pruning: Let every trial finish.
        same_weights: Let every seed start from the weights of an instance, as in fine-tuning.
        output: The study's folder. To resume, name it again. By default a new one.
        devices: A count, or names such as cuda:0.
        workers: Processes in all. By default one for each device.
        cluster: In place of those two: a Dask scheduler's address, or a Dask cluster or client.
        settings: Keywords of `zoo.fit` for every run.
    """
    pool, folder = pool_for(devices, workers, cluster), output_folder(output, "tune")
    search = Search.plan(
        as_flags(model=model, data=data, **settings),
        space,
        metric,
        same_weights,
        seeds=seeds,
        trials=trials,
        prune=not no_pruning,
        output=folder,
    )
    search.run(pool)
    frame = search.table().infer_objects()
    frame.attrs = {"dir": str(folder.absolute()), "best": str(folder.absolute() / "best.yaml")}
    return frame

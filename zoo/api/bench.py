"""`zoo.bench`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from datamodules.errors import UsageError
from zoo.api.keywords import as_flags, output_folder
from zoo.config.python_messages import in_python
from zoo.config.unknown_flags import offering
from zoo.experiments import results
from zoo.experiments.bench import Benchmark
from zoo.experiments.entries import Choice
from zoo.experiments.pools.choice import pool_for
from zoo.runs.library_noise import without_noise


@in_python()
@offering("datasets", "seeds", "devices", "cluster", "output")
@without_noise()
def bench(
    models: Any = (),
    datasets: Any = (),
    *,
    recipes: Sequence[str] = (),
    configs: Sequence[str | os.PathLike] = (),
    grid: Mapping[str, Sequence[Any]] | str | os.PathLike | None = None,
    seeds: int | None = None,
    splits: int | None = None,
    metric: str | None = None,
    validation_only: bool = False,
    same_weights: bool = False,
    output: str | os.PathLike | None = None,
    devices: Sequence[str] | int | None = None,
    workers: int | None = None,
    cluster: Any = None,
    **settings: Any,
) -> pd.DataFrame:
    """Run models × data sets × seeds as `zoo bench` does, and return a row for each run.

    Args:
        models: A list of what `zoo.fit` takes as its model, or a mapping that names each one.
            Every run trains a copy of an instance.
        datasets: Likewise, of what it takes as its data.
        recipes: Names from `zoo list recipes`, each with its own model and data.
        configs: Files, such as a study's best.yaml.
        grid: Values to cross with them all, such as `{"model.aggregator": ["mean", "max"]}`.
        seeds: Runs of each method, with the seeds from 0. By default 5.
        splits: In place of `seeds`, run split i with seed i for each i below this.
        metric: What ranks the tables, such as test/auroc.
        validation_only: Never score the test split.
        same_weights: Let every seed start from the weights of an instance, as in fine-tuning.
        output: The folder for runs and tables. To resume, name it again. By default a new one.
        devices: A count, or names such as cuda:0.
        workers: Processes in all. By default one for each device.
        cluster: In place of those two: a Dask scheduler's address, or a Dask cluster or client.
        settings: Keywords of `zoo.fit` for every run. `model` and `data` take settings only.
    """
    pool = pool_for(devices, workers, cluster)
    benchmark = Benchmark.plan(
        as_flags(**settings),
        models=_choices("model", models),
        datasets=_choices("data", datasets),
        recipes=_listed(recipes),
        configs=[os.fspath(path) for path in _listed(configs)],
        grid=grid,
        seeds=seeds,
        splits=splits,
        validation_only=validation_only,
        output=output_folder(output, "bench"),
        metric=metric,
        same_weights=same_weights,
    )
    names = [entry.name for entry in benchmark.entries]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(
            f"The benchmark lists {repeated[0]} twice. To compare two of a kind, name them in a "
            "mapping, such as {'small': ..., 'large': ...}."
        )
    benchmark.run(pool)
    runs = results.read_runs(benchmark.output / results.RESULTS)
    runs.attrs["dir"] = str(benchmark.output.absolute())
    return runs


def _choices(kind: str, items: Any) -> list[Choice]:
    """Each item's flags, with the name that the caller gave it if any."""
    if isinstance(items, Mapping) and not items.keys() & {"class_path", "edges"}:
        return [(str(name), as_flags(**{kind: item})) for name, item in items.items()]
    return [("", as_flags(**{kind: item})) for item in _listed(items)]


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]

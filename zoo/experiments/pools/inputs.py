"""The files and the variables of the environment that a run takes from this machine."""

import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datamodules.base import GraphDataModule
from datamodules.options import DataOptions
from datamodules.sources.pyg.module import PyGDataset
from datamodules.storage import cache
from datamodules.storage.addresses import PASSWORD
from datamodules.tables.files.reader import existing_file
from zoo.config.resolved import Config
from zoo.runs.fine_tuning import attached
from zoo.storage.checkpoint import locate
from zoo.storage.client_paths import mapped
from zoo.storage.folders import manager_of

_OF_WANDB = ("TAGS", "NOTES", "JOB_TYPE", "RUN_GROUP", "FINISH_TIMEOUT", "ERROR_REPORTING")


def data_files(config: Config) -> list[Path]:
    """All that its data is read from. What is published is downloaded here, once."""
    data = config.build("data")
    with cache.noting() as paths:
        _download(config, data)
    declared = data.input_files()
    paths += [each if each.is_dir() else existing_file(each, "--data") for each in declared]
    # A plug-in need not say which of its arguments are paths.
    if isinstance(data, PyGDataset) or not type(data).__module__.startswith("datamodules."):
        shared, here = inspect.signature(DataOptions.__init__).parameters, Path.cwd()
        given = {**config.data.arguments, **config.objects("data")}
        given |= vars(data) if "data" in config.instances else {}
        own = [value for name, value in given.items() if name not in shared and name[0] != "_"]
        paths += [each for each in _paths_in(own) if not here.is_relative_to(each.resolve())]
    return [file for path in paths for file in _files_under(path)]


def model_files(config: Config) -> list[Path]:
    """The run that it starts from, and the files that its model's arguments name."""
    given = [value for key, value in config.given.items() if key.startswith("model.")]
    earlier = [locate(config.init_from)] if config.init_from else []
    return earlier + [path for path in _paths_in(given) if path.is_file()]


def environment_of(config: Config) -> dict[str, str]:
    """A database's password, and where W&B logs to. Its key stays here."""
    names = []
    if "schema" in config.data.cls.path_arguments:
        names += [PASSWORD, *(name for name in os.environ if name.startswith("ZOO_URL_"))]
    names += [f"WANDB_{name}" for name in ("MODE", *_OF_WANDB)]
    found = {name: os.environ[name] for name in names if name in os.environ}
    if config.wandb or "WandbLogger" in str(config.trainer.get("logger")):
        import wandb

        settings = wandb.setup().settings  # `wandb offline` keeps its choice in a file.
        for name in ("mode", "entity", "base_url"):
            found |= {f"WANDB_{name.upper()}": value} if (value := getattr(settings, name)) else {}
    return found


def _download(config: Config, data: GraphDataModule) -> None:
    """The task can decide which files are read, and a model can decide the task."""
    if config.init_from:
        attached(config)
    elif isinstance(data, PyGDataset) and isinstance(data.name, str):
        data.read()  # PyG's data sets download in their constructors.
    elif not data.task and (task := config.model.cls.preferred_task):
        data.view(task).prepare_data()
    else:
        data.prepare_data()


def _paths_in(values: list[Any]) -> list[Path]:
    leaves: list[Any] = []
    mapped(values, lambda leaf: leaves.append(leaf) or leaf)  # type: ignore[func-returns-value]
    texts = (os.path.expanduser(each) for each in leaves if isinstance(each, str | os.PathLike))  # noqa: PTH111
    return [Path(text) for text in texts if os.path.exists(text)]  # noqa: PTH110


def _files_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, inner, names in os.walk(path, followlinks=True):
        inner[:] = [name for name in inner if not manager_of(Path(folder, name))]
        yield from filter(Path.is_file, (Path(folder, name) for name in names))

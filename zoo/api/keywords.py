"""Turns a function's keywords into the flags that they stand for."""

import os
from collections import UserDict
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from datamodules.storage.addresses import concealed
from zoo.config.flags import DATABASES, Flag, Keyword
from zoo.config.objects import is_object
from zoo.config.settings import TABLE, by_flag
from zoo.models.foreign import class_name
from zoo.runs.finished import Run
from zoo.storage.arguments import plain
from zoo.training import compiled

_FILES = ("config", "recipe", "ckpt_path", "refit", "init_from")
_LISTS = {"model.hidden", "data.fanout", "data.target"}
_LISTS |= {"data.features", "data.ignore", "data.categorical"}


def as_flags(**keywords: Any) -> list[Flag]:
    """A keyword that is `None` is left out. Inside a mapping, `None` unsets a setting."""
    given = {key: value for key, value in keywords.items() if value is not None}
    flags = []
    for key in _FILES:
        sources = given.pop(key, [])
        for source in sources if isinstance(sources, list | tuple) else [sources]:
            if not isinstance(source, str | os.PathLike):
                raise UsageError(f"--{key} takes a name or a path, not a {type(source).__name__}.")
            flags.append(Flag(key, os.fspath(source)))
    flags += [Flag("safe", str(given.pop("safe")))] if "safe" in given else []
    if "data" in given:
        given["data"] = _data(given["data"])
    given = {k: dict(value) if isinstance(value, Mapping) else value for k, value in given.items()}
    return flags + [Keyword(key, _value(key, value)) for key, value in by_flag(given).items()]


def checkpoint_flags(ckpt_path: Any, data: Any, at: object = None, **keywords: Any) -> list[Flag]:
    """A run that `zoo.fit` returned brings the data that it got as an object."""
    if data is None and isinstance(ckpt_path, Run):
        data = ckpt_path.data
    flags = as_flags(ckpt_path=ckpt_path, data=data, **keywords)
    return flags if at is None else [*flags, Flag("at", str(at))]


def output_file(output: str | os.PathLike | None) -> Path | None:
    return Path(output).expanduser() if output else None


def output_folder(output: str | os.PathLike | None, command: str) -> Path:
    return Path(output or f"runs/{command}-{datetime.now():%Y%m%d-%H%M%S-%f}").expanduser()


def _value(key: str, value: Any) -> Any:
    """Plain where a config can hold it. Only graphs, modules and a Trainer's parts stay objects."""
    if key == "data.schema" and isinstance(value, Mapping):
        # Also one that names only files, which the parser would take for a wrong path.
        return UserDict(value)
    if not is_object(value):
        return concealed(value) if key in DATABASES and isinstance(value, str) else plain(value)
    if compiled.is_wrapped(value):
        raise UsageError(
            "torch.compile hides the model's class, which a checkpoint must name. Give the model "
            "itself, after its compile() method."
        )
    if key in ("model", "data") or key.startswith("trainer."):
        return value
    if isinstance(value, type):
        is_module = issubclass(value, nn.Module)
        return class_name(value) if is_module else f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, range | np.ndarray | pd.Index) and np.ndim(value) == 1 and key in _LISTS:
        return plain(list(value))
    if key == "model.net" or key.startswith("data."):
        return value
    raise UsageError(
        f"--{key} takes a name, a number or a class, which a checkpoint can hold, and not a "
        f"{type(value).__name__}."
    )


def _data(data: Any) -> Any:
    """A graph itself stands for the data set that reads it."""
    import networkx
    from torch_geometric.data import Dataset, HeteroData
    from torch_geometric.data.data import BaseData

    if isinstance(data, Mapping):
        graph = _data(data["class_path"]) if "class_path" in data else {}
        rest = {key: value for key, value in data.items() if key != "class_path"}
        chosen = graph if isinstance(graph, dict) else {"class_path": graph}
        implied = {"edges": "TableGraph", "schema": "Database", "smiles": "Molecules"}
        name = next((implied[key] for key in implied if key in data), None)
        return ({"class_path": name} if name else {}) | chosen | rest
    if isinstance(data, str | type | GraphDataModule):
        return data
    if isinstance(data, pd.DataFrame | os.PathLike):
        return {TABLE: data}
    if isinstance(data, networkx.Graph):
        return {"class_path": "TableGraph", "edges": data, "nodes": None}
    if isinstance(data, HeteroData):
        return {"class_path": "Database", "schema": data}
    is_list = isinstance(data, list | tuple) and any(isinstance(each, BaseData) for each in data)
    if not (is_list or isinstance(data, BaseData | Dataset)):
        raise UsageError(
            "--data takes a name, a data module, a PyG Data or a list of them, a NetworkX graph, "
            f"a data frame of edges or a mapping of settings, not a {type(data).__name__}."
        )
    return {"class_path": "PyGDataset", "name": data, "args": None}

"""Graphs from PyTorch Geometric."""

import copy
import hashlib
import inspect
import random
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

from datamodules.base import GraphDataModule
from datamodules.batching.dataset import Dataset
from datamodules.collection.structure import Collection
from datamodules.core.graph import Graph
from datamodules.errors import UsageError, check_choice
from datamodules.network.structure import Network
from datamodules.sources.pyg.collection import read_many
from datamodules.sources.pyg.data import as_released, read_data
from datamodules.sources.pyg.hetero import is_one_graph, read_hetero
from datamodules.sources.pyg.link_split import is_link_split, joined
from datamodules.storage.cache import download_place, locked
from datamodules.tables.base import column_names


class PyGDataset(GraphDataModule):
    """Any PyG data set: one graph, which may be heterogeneous, or many with their targets.

    Args:
        name: A class in `torch_geometric.datasets`, or a class path. In Python, also a data set
            object, a `Data`, a `HeteroData`, a list of `Data`, or what `RandomLinkSplit` returns.
        args: The class's arguments. Its `root` is a folder in the cache unless given here.
        ignore: Attributes to leave out, such as pos.
        group_repeats: Keep the repeats of a graph in one part of the split.
    """

    #: `public` is the data set's own masks, or a random split if it has none.
    splits = ("public", "random", "kfold")
    shapes = (Network, Collection)
    name: Any

    def __init__(
        self,
        name: Any = None,
        args: dict[str, Any] | None = None,
        ignore: list[str] | str | None = None,
        group_repeats: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if name is None:
            raise UsageError(
                "PyGDataset needs --data.name: a class in torch_geometric.datasets or a class path."
            )
        if args and not isinstance(name, str):
            raise UsageError("PyGDataset takes `args` only with the name of a class.")
        self.name, self.args = name, args
        self.usual_task = "link" if is_link_split(name) else None
        self.ignore, self.group_repeats = ignore, group_repeats

    @property
    def brings_own_inputs(self) -> bool:
        return not (isinstance(self.name, str) or hasattr(self.name, "download"))

    @property
    def intake(self) -> str | None:  # type: ignore[override]
        return f"{__package__}.intake:GraphListIntake" if self.spec.packed else None

    def read(self) -> Graph | Dataset:
        from torch_geometric.data.data import BaseData

        data = self._build() if isinstance(self.name, str) else self.name
        data = joined(data) if is_link_split(data) else data
        many = data if not isinstance(data, BaseData) and hasattr(data, "__len__") else [data]
        ignore = column_names(self.ignore)
        published = type(data).__module__.startswith("torch_geometric.datasets.")
        if len(many) != 1 or (self.fitted and self.fitted.packed):
            return read_many(self, many, self.group_repeats, ignore, published)
        index = self.split_index if self.split == "public" else None
        if is_one_graph(one := many[0]):
            return read_hetero(self, _without(one, ignore), None, index)
        return read_data(self, one, index, ignore=ignore, published=published)

    def _digested(self, target: np.ndarray) -> np.ndarray:
        return as_released(target)

    def _build(self) -> Any:
        cls, args = _dataset_class(self.name), dict(self.args or {})
        digest = hashlib.sha256(repr((cls, sorted(args.items()))).encode()).hexdigest()
        folder = download_place("pyg", f"{cls.__name__}-{digest[:16]}")
        signature = inspect.signature(cls)
        if "root" in signature.parameters:
            args.setdefault("root", str(folder))
        # PyG's data sets download and process in their constructors, with no lock of their own.
        with locked(folder), isolate_rng(include_cuda=False):
            # Those that draw a graph or a split must draw the same in every process and run.
            for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
                seed(self.split_seed % 2**32)
            try:
                signature.bind(**args)
                return cls(**args)
            except Exception as error:
                raise UsageError(
                    f"{self.name} could not be loaded ({type(error).__name__}: {error}). "
                    "Check --data.args, and the network if it downloads."
                ) from error


def _without(hetero: Any, keys: list[str]) -> Any:
    hetero = copy.copy(hetero)
    for key in keys:
        for store in hetero.stores:
            del store[key]
    return hetero


def _dataset_class(name: str) -> type:
    from torch_geometric import datasets
    from torch_geometric.data import Dataset

    if "." not in name and ":" not in name:
        name = f"torch_geometric.datasets:{check_choice('--data.name', name, datasets.__all__)}"
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"--data.name {name} cannot be imported: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, Dataset)):
        raise UsageError(f"--data.name {name} must extend torch_geometric.data.Dataset.")
    return found

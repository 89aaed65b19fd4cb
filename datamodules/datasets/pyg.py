"""Graphs from PyTorch Geometric."""

import copy
import hashlib
import inspect
from pkgutil import resolve_name
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError, check_choice, check_range
from datamodules.graphs.graph import Features, Graph, Split
from datamodules.graphs.kinds import TargetKind
from datamodules.graphs.splits import split_from_masks
from datamodules.storage.cache import cache_dir, locked
from datamodules.wants import Wants

# Below this share of non-zero entries, the sparse product beats the dense one.
_SPARSE_BELOW = 0.15
_MAX_CLASSES = 100_000


class PyGDataset(GraphDataModule):
    """Any PyG data set that holds one homogeneous graph.

    Args:
        name: A class in `torch_geometric.datasets`, or a class path. In Python, also a data set
            object or a `Data`.
        args: The class's arguments. Its `root` is a folder in the cache unless given here.
    """

    #: `public` is the data set's own masks, or a random split if it has none.
    splits = ("public", "random")
    name: Any

    def __init__(self, name: Any = None, args: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if name is None:
            raise UsageError(
                "PyGDataset needs --data.name: a class in torch_geometric.datasets or a class path."
            )
        if args and not isinstance(name, str):
            raise UsageError("PyGDataset takes `args` only with the name of a class.")
        self.name, self.args = name, args

    def read(self) -> Graph:
        from torch_geometric.data.data import BaseData

        data = self._build() if isinstance(self.name, str) else self.name
        if not isinstance(data, BaseData) and hasattr(data, "__len__"):
            if len(data) != 1:
                raise UsageError(f"PyGDataset takes a data set of one graph, not {len(data)}.")
            data = data[0]
        y = getattr(data, "y", None)
        may_lack_target = self.fitted is not None or self.wants.pairs
        width = len(self.fitted.targets) if self.fitted and self.fitted.targets else 1
        if may_lack_target and isinstance(y, Tensor) and y.numel() != width * data.num_nodes:
            data = copy.copy(data)
            data.y = None  # Such as a label of the whole graph, which vectors do not need.
        graph = graph_from_pyg(
            data, self.split_index if self.split == "public" else None, self.wants
        )
        if self.split == "public" and graph.split is None and graph.target is not None:
            graph.notes.append("The data set has no train_mask, so the split is random.")
        return graph

    def _build(self) -> Any:
        cls, args = _dataset_class(self.name), dict(self.args or {})
        digest = hashlib.sha256(repr((cls, sorted(args.items()))).encode()).hexdigest()
        folder = cache_dir() / "pyg" / f"{cls.__name__}-{digest[:16]}"
        signature = inspect.signature(cls)
        if "root" in signature.parameters:
            args.setdefault("root", str(folder))
        # PyG's data sets download and process in their constructors, with no lock of their own.
        with locked(folder), torch.random.fork_rng(devices=[]):
            # Those that draw a graph or a split must draw the same in every process and run.
            torch.default_generator.manual_seed(self.split_seed)
            try:
                signature.bind(**args)
                return cls(**args)
            except Exception as error:
                raise UsageError(
                    f"{self.name} could not be loaded ({type(error).__name__}: {error}). "
                    "Check --data.args, and the network if it downloads."
                ) from error


def graph_from_pyg(data: Any, split_index: int | None = 0, wants: Wants | None = None) -> Graph:
    """Convert a PyG `Data`. Without `x`, every node has the one feature 1.

    `split_index` picks a column of stacked masks, and `None` ignores the masks. `wants` can make
    amounts of a `y` that would be taken for classes.
    """
    from torch_geometric.data import Data

    if not isinstance(data, Data):
        raise UsageError(f"Expected a torch_geometric.data.Data, not {type(data).__name__}.")
    edges = data.edge_index
    if edges is None or edges.ndim != 2 or len(edges) != 2 or edges.is_floating_point():
        raise UsageError("The graph needs an integer edge_index of shape (2, edges).")
    notes = []
    if data.x is None:
        notes.append("The graph has no x, so every node has the one feature 1.")
    features = _features(torch.ones(data.num_nodes or 0, 1) if data.x is None else data.x)
    weight = None
    if data.edge_weight is not None:
        weight = _one_each(data.edge_weight, edges.shape[1], "edge_weight").astype(np.float32)
    target, kind = None, None
    if data.y is not None:
        target, kind = _target(data.y, features.shape[0], bool(wants and wants.values))
    graph = Graph(_numpy(edges), features, target, weight, notes=notes, target_kind=kind)
    graph.features_from_edges = data.x is None
    if kind is TargetKind.LABELS and ((target == 1).sum(1) == 1).all():
        notes.append("Each row of y has one 1. If its columns are classes, pass y.argmax(1).")
    if split_index is not None and "train_mask" in data:
        graph.split = _split(data, graph, split_index)
    return graph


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


def _numpy(tensor: Tensor) -> np.ndarray:
    # NumPy has no bfloat16.
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _one_each(tensor: Tensor, count: int, name: str) -> np.ndarray:
    if tuple(tensor.shape) not in ((count,), (count, 1)):
        raise UsageError(f"{name} must have the shape ({count},), not {tuple(tensor.shape)}.")
    return _numpy(tensor).reshape(-1)


def _features(x: Tensor) -> Features:
    if x.ndim != 2 or 0 in x.shape:
        raise UsageError(f"x must have the shape (nodes, features), not {tuple(x.shape)}.")
    features: Features
    if x.layout == torch.strided:
        features = values = np.ascontiguousarray(_numpy(x.float()))
        if np.count_nonzero(values) < _SPARSE_BELOW * values.size:
            features = scipy.sparse.csr_array(values)
    else:
        entries = x.to_sparse_coo().coalesce()
        values = _numpy(entries.values().float())
        features = scipy.sparse.csr_array((values, tuple(_numpy(entries.indices()))), x.shape)
    if not np.isfinite(values).all():
        raise UsageError("x holds NaN or infinite values. Replace them with numbers.")
    return features


def _target(tensor: Tensor, count: int, amounts: bool) -> tuple[np.ndarray, TargetKind]:
    several = tensor.ndim == 2 and len(tensor) == count and tensor.shape[1] > 1
    y = _numpy(tensor) if several else _one_each(tensor, count, "y")
    if y.dtype.kind == "f":
        if np.isinf(y).any():
            raise UsageError("y holds infinite values. Use NaN for nodes without a target.")
        # PyG's own multi-label data sets hold their 0 and 1 as floats.
        labels = several and not amounts and bool(np.isin(y[~np.isnan(y)], (0, 1)).all())
        return y.astype(np.float32), TargetKind.having(labels, several)
    if not amounts and y.max() >= _MAX_CLASSES:
        raise UsageError(
            f"y holds the class {y.max()}, and classes must be numbered below {_MAX_CLASSES:,}. "
            "For regression, make y a float tensor."
        )
    return y, TargetKind.having(not amounts, several)


def _split(data: Any, graph: Graph, index: int) -> Split:
    masks = []
    for name in ("train_mask", "val_mask", "test_mask"):
        mask = data[name] if name in data else torch.zeros(graph.num_nodes)
        if mask.ndim == 2:
            check_range("--data.split_index", index, below=mask.shape[1])
            mask = mask[:, index]
        chosen = _one_each(mask, graph.num_nodes, name).astype(bool)
        masks.append(chosen if graph.target is None else chosen & graph.labelled)
    if data.train_mask.ndim == 1 and index:
        raise UsageError("This data set has one split. For others, use --data.split random.")
    return split_from_masks(*masks)

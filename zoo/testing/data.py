"""What a data set must satisfy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from datamodules.base import GraphDataModule
from datamodules.core.graph import Graph
from zoo.models.gcn import GCN
from zoo.registry import DATA, find_task
from zoo.testing.checks import fit_briefly, require, run_checks

Make = Callable[[], GraphDataModule]


def check_datamodule(data: type | str, /, **args: Any) -> None:
    """Raises `ConformanceError` unless the class, or the registered name, passes every check.

    `args` go to its constructor. The graph is read several times, so ask for a small one.
    """
    cls = DATA.load(data) if isinstance(data, str) else data

    def make() -> GraphDataModule:
        return cls(**args).use_tasks(find_task)

    run_checks(cls.__name__, {name: partial(check, make) for name, check in CHECKS.items()})


def _read(make: Make) -> Graph:
    data = make()
    data.prepare_data()
    read = data.read()
    return read if isinstance(read, Graph) else read.as_graph()


def _graph(make: Make) -> None:
    graph = _read(make)
    edges, features, nodes = graph.edges, graph.features, graph.num_nodes
    require(edges.ndim == 2 and len(edges) == 2, f"edges must be (2, edges), not {edges.shape}")
    require(edges.dtype.kind in "iu", "edges must be integers")
    require(((edges >= 0) & (edges < nodes)).all(), f"an edge leaves the {nodes} nodes")
    require(features.ndim == 2, "features must be (nodes, features)")
    values = features if isinstance(features, np.ndarray) else features.data
    require(np.isfinite(values).all(), "a feature is NaN or infinite")
    if (weight := graph.edge_weight) is not None:
        require(weight.shape == edges.shape[1:], "there must be one weight per edge")
        require((np.isfinite(weight) & (weight >= 0)).all(), "a weight is negative or not finite")
    if graph.target is not None:
        shaped = graph.target.ndim in (1, 2) and len(graph.target) == nodes
        require(shaped, f"the target must have shape ({nodes},) or ({nodes}, targets)")
        if graph.class_names is not None:
            require(graph.target.max() < len(graph.class_names), "a class has no name")
    if graph.node_ids is not None:
        distinct = len(graph.node_ids.unique())
        require(len(graph.node_ids) == distinct == nodes, "each node needs an id of its own")


def _split(make: Make) -> None:
    data = make()
    data.prepare_data()
    nodes = np.concatenate(data.parts)
    require(nodes.dtype.kind in "iu", "a split holds node numbers, not masks")
    require(((nodes >= 0) & (nodes < data.graph.num_nodes)).all(), "it names an unknown node")
    require(len(np.unique(nodes)) == len(nodes), "its parts overlap")


def _repeatability(make: Make) -> None:
    def arrays(graph: Graph) -> list[Any]:
        features = scipy.sparse.csr_array(graph.features)
        found = [graph.edges, features.indices, features.data, graph.target, graph.edge_weight]
        return [array for array in (*found, *(graph.split or ())) if array is not None]

    pairs = zip(arrays(_read(make)), arrays(_read(make)), strict=True)
    same = all(np.array_equal(first, second, equal_nan=True) for first, second in pairs)
    require(same, "two reads differ, so a checkpoint would be tested on other data; seed them")


def _training(make: Make) -> None:
    fit_briefly(GCN(hidden=8), make())


CHECKS = {"graph": _graph, "split": _split, "repeatability": _repeatability, "training": _training}

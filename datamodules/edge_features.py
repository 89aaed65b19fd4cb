"""What a data module does about edge features: what they are fitted on, and whether they suit."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.core.graph import Graph
from datamodules.core.scaling import fit_scaling
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError

if TYPE_CHECKING:
    from datamodules.base import GraphDataModule

MAX_EDGE_FEATURES = 1024


def seen_in_training(data: "GraphDataModule", graph: Graph) -> np.ndarray:
    """The numbers of the edges that are neither held out nor touch a hidden node.

    A reader may ask this about the graph that it is making, before that has edge features.
    """
    count = graph.edges.shape[1]
    if graph.edge_features is None:
        # With any features, an adjacency knows which edges it holds. These merge none.
        graph = replace(graph, edge_features=np.arange(count)[:, None])
    bare = copy.copy(data)
    vars(bare).update(graph=graph, _key=None)
    seen = np.ones(count, dtype=bool)
    if (visible := bare.visible_nodes) is not None:
        seen &= np.isin(graph.edges, visible).all(axis=0)
    if data.wants.links:
        kept = bare.examples.adjacency
        seen &= np.bincount(kept.listed_edges(np.arange(len(kept.cols)))[0], minlength=count) > 0
    if not seen.any():
        raise UsageError(
            "Training sees no edge, so there is nothing to learn the edge features from. "
            "Leave them out, or --data.inductive."
        )
    return np.flatnonzero(seen)


def fit_edge_scaling(data: "GraphDataModule") -> dict[str, Any]:
    """The nodes' method, unless that scales whole rows, which would wipe out a lone column."""
    features = data.graph.edge_features
    if features is None or data.scaling not in ("standard", "tamed"):
        return {"method": "none"}
    return fit_scaling(data.scaling, features, seen_in_training(data, data.graph))


def check_edge_features(spec: GraphSpec, graph: Graph) -> None:
    """Refuse a graph that lacks the edge features which a trained model reads."""
    if graph.num_edge_features != spec.num_edge_features:
        names = [plan["name"] for plan in spec.preprocessing.get("edge_features", ())]
        raise UsageError(
            f"The model reads {spec.num_edge_features} edge features, from "
            f"{', '.join(map(repr, names or ['edge_attr']))}, but this graph has "
            f"{graph.num_edge_features or 'none'}. Give its edges the same columns."
        )

"""What a graph's training data is like. A model's unset settings follow from it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.core.tamed_scaling import WIDE

if TYPE_CHECKING:
    from datamodules.base import GraphDataModule

# Where nearly all degrees are equal, standardising would blow the few others up.
_LEAST_SPREAD = 0.25


def profile_of(data: "GraphDataModule") -> dict[str, Any]:
    """No test label counts, nor any edge that training cannot see.

    Returns:
        labels: How many training nodes have a target.
        minority: How many of them are outside the commonest class; for amounts, all.
        validation_minority: The same for validation.
        wide: Whether there are many features, as with words or embeddings.
        size: Nodes plus messages.
        neighbour_degree: The mean degree of the node at the end of an edge, which hubs raise.
        sampled_hops: The length of `fanout`, or 0.
        batched: Whether a step takes only some of the training nodes.
        degree_inputs: What `Needs.degree_inputs` holds for a model that sees degrees.
    """
    graph, adjacency = data.graph, data.adjacency
    if (visible := data.visible_nodes) is not None:
        adjacency = adjacency.among(visible)
    train, val = (nodes[graph.labelled[nodes]] for nodes in data.parts[:2])

    def minority(nodes: np.ndarray) -> int:
        if graph.target is None or not graph.has_classes:
            return len(nodes)
        return len(nodes) - int(np.bincount(graph.target[nodes]).max(initial=0))

    degrees = adjacency.degree_table[train].astype(np.float64)
    counts = degrees[:, 0]
    return {
        "labels": len(train),
        "minority": minority(train),
        "validation_minority": minority(val),
        "wide": graph.features.shape[1] > WIDE,
        "size": adjacency.num_nodes + len(adjacency.cols),
        "neighbour_degree": float(counts @ counts / max(counts.sum(), 1)),
        "sampled_hops": len(data.fanout or ()),
        "batched": bool(data.fanout or data.batch_size),
        "degree_inputs": degree_inputs(degrees, data.direction),
    }


def degree_inputs(table: np.ndarray, direction: str) -> list[list[float]]:
    """Fitted on these rows of an `Adjacency.degree_table`."""
    degrees = table.astype(np.float64)
    return [
        [column, *_degree_terms(degrees[:, column], degrees[:, column % 2])]
        for column in range(0, degrees.shape[1], 2 if direction == "undirected" else 1)
    ]


def _degree_terms(degrees: np.ndarray, counts: np.ndarray) -> list[float]:
    """Weights come in any unit, so theirs is a typical edge's."""
    if not (joined := degrees > 0).any():
        return [0.0, 1.0, 0.0, 1.0]
    unit = float(np.median(degrees[joined] / counts[joined]))
    logs = np.log1p(degrees / unit)
    return [0.0, unit, float(logs.mean()), max(float(logs.std()), _LEAST_SPREAD)]

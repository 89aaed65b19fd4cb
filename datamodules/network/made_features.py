"""Features for a graph that comes without any."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from datamodules.core import kernels, pieces
from datamodules.core.adjacency import Adjacency
from datamodules.core.standardising import Standardiser

#: The plan for link prediction, where degrees would count the held-out edges. Any other plan is
#: a list, with what was fitted for each column of `degree_profile`.
IDS = "ids"
_NAMES = (
    "degree",
    *(f"neighbours' {what}" for what in ("mean degree", "degree spread")),
    *(f"neighbours' {what} degree" for what in ("least", "greatest")),
    *("out-degree", "in-degree"),
)


class MadeFeatures(NamedTuple):
    features: np.ndarray
    names: list[str]
    note: str


def stored_plan(preprocessing: dict[str, Any]) -> Any:
    """The plan of a graph from tables or from PyG, if it has structural features."""
    features = preprocessing.get("features")
    return (
        features.get("structure") if isinstance(features, dict) else preprocessing.get("structure")
    )


def fit_degrees(profile: np.ndarray, train: np.ndarray) -> list[dict[str, Any]]:
    return [Standardiser.of(column[train]).plain() for column in profile.T]


def from_degrees(profile: np.ndarray, plans: Sequence[object]) -> MadeFeatures:
    """`plans` are `Standardiser`s, or their plain values."""
    fitted = map(Standardiser.model_validate, plans)
    features = np.concatenate(list(map(Standardiser.standardised, fitted, profile.T)), axis=1)
    note = "No features given: using structural ones (own and neighbours' degrees)"
    return MadeFeatures(features, list(_NAMES[: len(plans)]), note)


def from_ids(ids: np.ndarray) -> MadeFeatures:
    """64 random signs that follow from each id."""
    bits = np.unpackbits(hashes(ids).astype("<u8").view(np.uint8).reshape(-1, 8), axis=1)
    note = "No features given: using random ones that follow from the ids"
    return MadeFeatures(bits.astype(np.float32) * 2 - 1, ["id"] * 64, note)


def hashes(texts: np.ndarray) -> np.ndarray:
    """64 bits for each text, which are the same in every process."""
    from pandas.util import hash_array

    return hash_array(texts.astype(object, copy=False), categorize=False)


def degree_profile(
    edges: np.ndarray,
    num_nodes: int,
    directed: bool,
    visible: np.ndarray | None = None,
    counts: np.ndarray | None = None,
) -> np.ndarray:
    """Each node's log degree, and the mean, spread, least and greatest of its neighbours'.

    None depends on ids or on the graph's size, so they mean the same on another graph.
    With `visible`, only the edges between those nodes count. In a part of a graph, `counts` has
    the number of neighbours of each node that lacks some of its edges here, and -1 for the others.
    """
    if visible is not None:
        edges = pieces.kept(edges, np.isin(np.arange(num_nodes), visible)[edges].all(0))
    adjacency = Adjacency.build(edges, num_nodes, None, "undirected")
    degree = np.diff(adjacency.indptr)
    own = np.log1p(degree if counts is None else np.where(counts < 0, degree, counts))
    mean, square, least, greatest = np.zeros((4, num_nodes))

    def summarise(rows: slice) -> None:
        first, last = adjacency.indptr[[rows.start, rows.stop]]
        joined = rows.start + np.flatnonzero(degree[rows])
        theirs, starts = own[adjacency.cols[first:last]], adjacency.indptr[joined] - first
        mean[joined] = np.add.reduceat(theirs, starts) / degree[joined]
        least[joined] = np.minimum.reduceat(theirs, starts)
        greatest[joined] = np.maximum.reduceat(theirs, starts)
        square[joined] = np.add.reduceat(np.square(theirs, out=theirs), starts) / degree[joined]

    pieces.each(summarise, pieces.stretches(adjacency.indptr))
    profile = [own, mean, np.sqrt((square - mean**2).clip(0)), least, greatest]
    if directed:
        profile += [np.log1p(kernels.tally(kernels.frozen(side), num_nodes)) for side in edges]
    # Standardising would blow rounding errors up where all nodes are alike.
    return np.stack(profile, 1).round(5)

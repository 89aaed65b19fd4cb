"""Uses of node vectors: communities, and one vector per group of nodes or per graph."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

from datamodules.base import GraphDataModule
from datamodules.core.adjacency import Adjacency
from datamodules.errors import UsageError
from datamodules.examples.links import undirected_adjacency

#: Groups whose similarities can be listed; the list grows with their square.
MAX_COMPARED_GROUPS = 3_000
_EXACT_KMEANS_NODES = 50_000


def vector_columns(vectors: np.ndarray) -> dict[str, np.ndarray]:
    return {f"z{index}": column for index, column in enumerate(vectors.T)}


def with_others(nodes: pa.Table, others: dict[str, tuple[list[str], torch.Tensor]]) -> pa.Table:
    """The table of nodes, with rows below for any other vectors, which a `kind` tells apart."""
    if not others:
        return nodes
    key = nodes.column_names[0]
    nodes = nodes.set_column(0, key, nodes[key].cast(pa.string()))
    if "kind" not in nodes.column_names:
        nodes = nodes.add_column(1, "kind", pa.repeat("entity", len(nodes)))
    parts = [nodes]
    for kind, (names, vectors) in others.items():
        columns = vector_columns(vectors.float().cpu().numpy())
        parts.append(pa.table({key: names, "kind": [kind] * len(names), **columns}))
    return pa.concat_tables(parts, promote_options="default")


def find_communities(vectors: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Each node's community by k-means on unit vectors, numbered from the largest down."""
    if count > len(vectors):
        raise UsageError(f"--communities cannot exceed the graph's {len(vectors):,} nodes.")
    if len(vectors) <= _EXACT_KMEANS_NODES:
        kmeans = KMeans(count, n_init=10, random_state=seed)
    else:
        kmeans = MiniBatchKMeans(count, n_init=3, batch_size=4096, random_state=seed)
    found = kmeans.fit_predict(normalize(vectors))
    return np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]


def modularity(undirected: Adjacency, communities: np.ndarray) -> float | None:
    """Newman's modularity, or `None` for a graph without edges."""
    sources, destinations = undirected.edges()
    weight = np.ones(len(sources)) if undirected.weight is None else undirected.weight.astype(float)
    # Every other edge is stored once from each end.
    weight[sources == destinations] *= 2
    if (total := weight.sum()) == 0:
        return None
    sending, receiving = communities[sources], communities[destinations]
    shares = np.bincount(sending, weight) / total
    return float(weight[sending == receiving].sum() / total - shares @ shares)


def community_metrics(datamodule: GraphDataModule, communities: np.ndarray) -> dict[str, float]:
    """`modularity` where there are edges, and `nmi` against the classes where there are any."""
    dataset, metrics = datamodule.dataset, {}
    if (value := modularity(undirected_adjacency(datamodule), communities)) is not None:
        metrics["modularity"] = value
    if dataset.classes is not None and (known := dataset.labelled).any():
        metrics["nmi"] = float(
            normalized_mutual_info_score(dataset.classes[known], communities[known])
        )
    return metrics


def node_groups(datamodule: GraphDataModule, name: str) -> pa.Array:
    """Each node's value in the column `name`, or else its `class` or connected `component`."""
    target = datamodule.dataset.target
    try:
        return datamodule.node_column(name)
    except UsageError as error:
        if name.lower() == "component":
            return pa.array(connected_components(datamodule.adjacency.matrix(), directed=False)[1])
        if name.lower() != "class":
            raise UsageError(f"{error} --group_by also takes class and component.") from None
    if target is None or not target.has_classes:
        raise UsageError("--group_by class needs a graph whose nodes have classes.")
    classes = pa.array(target.values, mask=~target.labelled)
    return pa.array(target.class_names).take(classes) if target.class_names else classes


def pool(vectors: np.ndarray, groups: pa.Array, how: str) -> tuple[pa.Table, np.ndarray]:
    """Each `group` in order with its `num_nodes`, and its vector. Nodes of no group are skipped."""
    names = pc.unique(groups).drop_null().sort()
    if len(names) == 0:
        raise UsageError("No node has a value in the --group_by column.")
    codes = pc.index_in(groups, names).fill_null(-1).to_numpy()
    nodes = np.flatnonzero(codes >= 0)
    members = scipy.sparse.csr_array((np.ones(len(nodes), bool), (codes[nodes], nodes)))
    pooled = torch.nn.functional.embedding_bag(
        torch.from_numpy(members.indices),
        torch.from_numpy(vectors),
        torch.from_numpy(members.indptr[:-1]),
        mode=how,
    )
    return pa.table({"group": names, "num_nodes": np.diff(members.indptr)}), pooled.numpy()


def similarity_table(names: pa.ChunkedArray, vectors: np.ndarray) -> pa.Table:
    """The cosine similarity of each two groups, the most similar first."""
    if len(names) > MAX_COMPARED_GROUPS:
        raise UsageError(
            f"--similarities compares at most {MAX_COMPARED_GROUPS:,} groups, not {len(names):,}."
        )
    first, second = np.triu_indices(len(names), 1)
    cosine = cosine_similarity(vectors)[first, second]
    table = pa.table({"group": names.take(first), "other": names.take(second), "cosine": cosine})
    return table.sort_by([("cosine", "descending")])

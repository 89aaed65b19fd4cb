"""Which links are held out for validation and test: at random, per source, or the latest."""

from dataclasses import replace

import numpy as np

from datamodules.core.adjacency import Adjacency
from datamodules.core.events import Events
from datamodules.core.graph import Graph
from datamodules.core.parallel_edges import adjacency_of
from datamodules.errors import UsageError


def held_out_counts(val_size: float, test_size: float, total: int) -> tuple[int, int]:
    num_val, num_test = (
        int(size) if size >= 1 or size == 0 else max(1, round(size * total))
        for size in (val_size, test_size)
    )
    if num_val + num_test >= total:
        raise UsageError(
            f"{num_val} validation and {num_test} test links leave none of the graph's "
            f"{total} for training. Lower --data.val_size or --data.test_size."
        )
    return num_val, num_test


def per_source(sources: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` links, of which any stretch takes about the same share of each source's.

    Each source keeps one link for training.
    """
    order = rng.permutation(len(sources))
    order = order[np.argsort(sources[order], kind="stable")]
    sizes = np.bincount(sources)
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    if count > (spare := np.count_nonzero(rank)):
        raise UsageError(
            f"Each source keeps one link for training, which leaves {spare:,} to hold out, and "
            f"not {count:,}. Lower --data.val_size and --data.test_size."
        )
    # Without a random offset, sources with few links would never reach the last tenth.
    place = (rank + np.repeat(rng.random(len(sizes)), sizes)) / np.repeat(sizes, sizes)
    return order[np.argsort(np.where(rank > 0, place, 0), kind="stable")[len(order) - count :]]


def links_of_edges(graph: Graph, links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges that are no self-loops, and each one's row of `links`.

    Links run from the lesser node, and are sorted by the greater.
    """
    lesser, greater = np.sort(graph.edges, axis=0).astype(np.int64)
    real = np.flatnonzero(lesser != greater)
    keys = links[:, 1].astype(np.int64) * graph.num_nodes + links[:, 0]
    # Searching in order is several times faster on a large graph.
    wanted, places = np.unique((greater * graph.num_nodes + lesser)[real], return_inverse=True)
    return real, np.searchsorted(keys, wanted)[places]


def adjacency_before(graph: Graph, border: float, direction: str) -> Adjacency:
    """Built anew, since a later repeat of an early link must not add to its weight or features."""
    assert graph.edge_time is not None
    early = np.flatnonzero(graph.edge_time < border)
    return replace(adjacency_of(graph, direction, only=early), events=Events.of(graph, early))


def given_parts(graph: Graph, edges: np.ndarray, link_of_edge: np.ndarray) -> np.ndarray:
    """Each link's part, as in `Graph.edge_part`, from those of these `edges`."""
    assert graph.edge_part is not None
    own, parts = graph.edge_part[edges], np.full(link_of_edge.max(initial=-1) + 1, -1)
    np.maximum.at(parts, link_of_edge, own)
    if (twice := parts[link_of_edge] > own.clip(0)).any():
        first, names = twice.argmax(), ("train", "val", "test", "no part")
        ends = graph.edges[:, edges[first]]
        a, b = ends if graph.node_ids is None else graph.node_ids.take(ends)
        raise UsageError(
            f"The link between {a} and {b} is in {names[parts[link_of_edge[first]]]} and in "
            f"{names[own[first]]}, so the model would see what it is scored on. Put all edges "
            "between two nodes in one part, whichever way they point. RandomLinkSplit does so with "
            "is_undirected=True."
        )
    if not (parts == 0).any():
        raise UsageError("The split marks no link as train. Mark some.")
    return parts

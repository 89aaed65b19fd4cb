"""Link predictions from node vectors: scores of given pairs, or each node's best new links."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError, check_range
from datamodules.examples.links import undirected_adjacency
from datamodules.network.bipartite import end_ranges
from datamodules.sources.table_graph.edges import EdgeColumns, edge_list
from datamodules.tables.columns.ids import find_ids
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.reader import Dialect, existing_file, read_table
from zoo.decoders import Decoder
from zoo.ops.backends import widened
from zoo.outputs.ranks import candidate_scores, popular_for_newcomers

DEFAULT_TOP_K = 10
MAX_ROWS = 200_000_000
#: For `top_k`, even a slow decoder runs on every pair of nodes, so their number is limited.
MAX_DECODED_NODES = 10_000


@torch.no_grad()
def link_table(
    decoder: Decoder,
    vectors: Tensor,
    datamodule: GraphDataModule,
    pairs: Path | None,
    top_k: int | None,
    by_popularity: bool = False,
) -> pa.Table:
    """The pairs in the file `pairs`, or else each node's `top_k` new links, with their scores.

    With `by_popularity`, a node without a link scores each candidate by its number of links.
    """
    if pairs is not None and top_k is not None:
        raise UsageError("Give either --pairs or --top_k, not both.")
    check_range("--top_k", top_k, at_least=1)
    graph = datamodule.graph
    vectors = widened(vectors.detach().cpu())
    ids = datamodule.dataset.rows.own_ids
    extra = {}
    if pairs is not None:
        found = read_pairs(pairs, datamodule, ids.cast(pa.string()))
        sources, targets = found.T
        scores = decoder.of_pairs(vectors, found, datamodule.adjacency)
        if by_popularity:
            degrees = torch.from_numpy(np.diff(undirected_adjacency(datamodule).indptr))
            scores = scores.where(degrees[sources] > 0, degrees[targets].to(scores))
    else:
        count = top_k or DEFAULT_TOP_K
        best, chosen = best_new_links(decoder, vectors, datamodule, count, by_popularity)
        order = np.arange(graph.num_nodes) if graph.input_order is None else graph.input_order
        order = order[order < len(best)]
        rows, ranks = np.nonzero(best.isfinite().numpy()[order])
        sources, extra = order[rows], {"rank": ranks + 1}
        targets, scores = chosen.numpy()[sources, ranks], best[sources, ranks]
    columns = {"source": ids.take(sources), "target": ids.take(targets), **extra}
    return pa.table(columns | {"score": scores.numpy()})


def read_pairs(path: Path, datamodule: GraphDataModule, ids: pa.Array) -> np.ndarray:
    """Node numbers, shape (pairs, 2), from a file laid out like an edge table."""
    path = existing_file(path, "--pairs")
    with path.open("rb") as file:
        # Our own output is UTF-8 with commas, however the training files were written.
        own = file.readline(100).startswith((b"source,target,rank,", b"source,target,score"))
    dialect = Dialect() if own else getattr(datamodule, "dialect", Dialect())
    table = read_table(path, "edges", dialect)
    trained = datamodule.graph.preprocessing.get("edge_columns", {})
    remembered = EdgeColumns(trained.get("source"), trained.get("destination"))
    listed = edge_list(table, EdgeColumns(), remembered, None, ids, Notation())
    sides = []
    graph = datamodule.graph
    nouns = datamodule.dataset.rows.kinds or ("node", "node")
    columns = (listed.source, listed.destination)
    for column, nodes, noun in zip(columns, end_ranges(graph), nouns, strict=True):
        found = find_ids(column.values, ids[nodes.start : nodes.stop])
        column.refuse(found < 0, f"is not a {noun} of the graph. Correct it, or remove the row.")
        sides.append(found + nodes.start)
    return np.stack(sides, axis=1).astype(np.int64)


def best_new_links(
    decoder: Decoder,
    vectors: Tensor,
    datamodule: GraphDataModule,
    count: int,
    by_popularity: bool = False,
) -> tuple[Tensor, Tensor]:
    """Each node's `count` best scores and their nodes. Scores are -inf where candidates run out."""
    starts, candidates = end_ranges(datamodule.graph)
    count = min(count, len(candidates))
    if len(starts) * count > MAX_ROWS:
        raise UsageError(
            f"{count:,} links for each of {len(starts):,} nodes exceed the limit of {MAX_ROWS:,} "
            "rows. Lower --top_k, or score chosen pairs with --pairs."
        )
    if not decoder.ranks_all and len(vectors) > MAX_DECODED_NODES:
        raise UsageError(
            f"This model's decoder can list new links for at most {MAX_DECODED_NODES:,} nodes, and "
            f"the graph has {len(vectors):,}. Score chosen pairs with --pairs."
        )
    best = vectors.new_empty(len(starts), count)
    chosen = torch.empty(len(starts), count, dtype=torch.long)
    nodes = np.arange(len(starts))
    score: Callable[[np.ndarray], Tensor] = partial(
        decoder.of_candidates, vectors, candidates=candidates, graph=datamodule.adjacency
    )
    known = undirected_adjacency(datamodule)
    if by_popularity:
        score = popular_for_newcomers(score, np.diff(known.indptr), candidates)
    for rows, scores in candidate_scores(score, nodes, candidates, known):
        best[rows], chosen[rows] = scores.topk(count)
    return best, chosen + candidates.start

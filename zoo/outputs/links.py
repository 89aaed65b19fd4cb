"""Link predictions: scores of given pairs, or each node's best new links."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from datamodules.base import GraphDataModule
from datamodules.core.histories import Round
from datamodules.errors import UsageError, check_range
from datamodules.network.bipartite import end_ranges
from datamodules.sources.table_graph.edges import EdgeColumns, edge_list
from datamodules.tables.columns.ids import find_ids
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.reader import Dialect, existing_file, read_table
from zoo.outputs.ranks import Scorer, best_items, offered_scores

DEFAULT_TOP_K = 10
MAX_ROWS = 200_000_000


def pair_table(
    score: Callable[[np.ndarray], np.ndarray], data: GraphDataModule, pairs: Path | np.ndarray
) -> pa.Table:
    """The pairs in a file or of node numbers, with what `score` gives for those numbers."""
    if not isinstance(pairs, np.ndarray):
        pairs = read_pairs(pairs, data, data.dataset.rows.own_ids.cast(pa.string()))
    return _table(data, *pairs.T, score=score(pairs))


def list_table(
    score: Scorer,
    data: GraphDataModule,
    top_k: int | None,
    users: np.ndarray | None,
    by_torch: bool,
) -> pa.Table:
    """These users' or each user's best items, with their scores."""
    check_range("--top_k", top_k, at_least=1)
    (moment,), order = data.rounds("predict"), data.graph.input_order
    if users is None:
        users = moment.users if order is None else order[np.isin(order, moment.users)]
    count = min(top_k or DEFAULT_TOP_K, moment.past.num_items)
    if len(users) * count > MAX_ROWS:
        raise UsageError(
            f"{count:,} links for each of {len(users):,} nodes exceed the limit of {MAX_ROWS:,} "
            "rows. Lower --top_k, or score chosen pairs with --pairs."
        )
    best, items = best_items(score, moment, moment.past.take(users), count, by_torch)
    rows, ranks = np.nonzero(np.isfinite(best))
    targets = items[rows, ranks] + data.rounds.items.start
    return _table(data, users[rows], targets, rank=ranks + 1, score=best[rows, ranks])


def _table(
    data: GraphDataModule, sources: np.ndarray, targets: np.ndarray, **more: np.ndarray
) -> pa.Table:
    ids = data.dataset.rows.own_ids
    columns = data.dataset.structure.pair_columns(ids.take(sources), ids.take(targets)) | more
    if (names := data.graph.item_names) is not None:
        columns["name"] = names.take(targets - data.rounds.items.start)
    return pa.table(columns)


def scores_of_pairs(score: Scorer, data: GraphDataModule, pairs: np.ndarray) -> np.ndarray:
    """From each source's row of all scores."""
    (moment,), found = data.rounds("predict"), np.zeros(len(pairs), np.float32)
    order = pairs[:, 0].argsort()
    users, items = pairs[order, 0], pairs[order, 1] - data.rounds.items.start
    everything = Round(moment.past, moment.users, repeats=True)
    for some, scores in offered_scores(score, everything, moment.past.take(np.unique(users))):
        own = np.flatnonzero(np.isin(users, some.users))
        found[order[own]] = scores[some.users.searchsorted(users[own]), items[own]]
    return found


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
        found = find_ids(column.text, ids[nodes.start : nodes.stop])
        column.refuse(found < 0, f"is not a {noun} of the graph. Correct it, or remove the row.")
        sides.append(found + nodes.start)
    return np.stack(sides, axis=1).astype(np.int64)

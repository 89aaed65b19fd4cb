"""Random walks and k-hop samples, drawn in compiled code for a batch of start nodes at a time."""

import numpy as np

from datamodules.core.adjacency import Adjacency
from datamodules.core.compiling import kernel
from datamodules.core.kernels import frozen

#: Pads a walk that met a dead end.
END = -1
#: Edges that the search for one node's k-hop neighbourhood may read.
SEARCH_LIMIT = 100_000
_REJECTIONS = 16
#: A row of up to this many edges is weighed edge by edge, and a longer one in stretches.
_SHORT_ROW = 256


class Walker:
    """Steps from node `v` to the nodes in row `v` of `successors`, in proportion to weight.

    Weights must be positive.
    """

    def __init__(self, successors: Adjacency) -> None:
        self.indptr, self.cols = frozen(successors.indptr), frozen(successors.cols)
        weight = successors.weight
        self.totals = frozen(
            np.zeros(0) if weight is None else _running_totals(self.indptr, frozen(weight))
        )

    def walks(
        self,
        starts: np.ndarray,
        length: int,
        rng: np.random.Generator,
        p: float = 1.0,
        q: float = 1.0,
    ) -> np.ndarray:
        """One walk of `length` nodes from each start.

        As in node2vec, an edge's weight is divided by `p` if it leads back to the previous node,
        and by `q` if it leads to a node that the previous node has no edge to.
        """
        walks = np.full((len(starts), length), END, dtype=np.int32)
        walks[:, 0] = starts
        _walk(self.indptr, self.cols, self.totals, walks, 1 / p, 1 / q, rng)
        return walks

    def within(
        self, starts: np.ndarray, hops: int, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """For each start, `count` uniform draws from the other nodes at most `hops` away.

        Where finding them all would read more than `SEARCH_LIMIT` edges, the draws are instead
        the ends of walks of 1 to `hops` steps. A start without edges gives `END`.
        """
        drawn = np.full((len(starts), count), END, dtype=np.int32)
        seen = np.zeros(len(self.indptr) - 1, dtype=np.bool_)
        starts = frozen(starts.astype(np.int32))
        _draw_within(
            self.indptr, self.cols, self.totals, starts, hops, SEARCH_LIMIT, seen, drawn, rng
        )
        return drawn


def has_edges(adjacency: Adjacency, pairs: np.ndarray) -> np.ndarray:
    """For each row `(u, v)` of `pairs`, whether `u` sends to `v`."""
    senders, receivers = (frozen(np.ascontiguousarray(side, np.int32)) for side in pairs.T)
    return _have(frozen(adjacency.indptr), frozen(adjacency.cols), receivers, senders)


@kernel()
def _running_totals(indptr: np.ndarray, weight: np.ndarray) -> np.ndarray:
    # They restart in each row, so that a heavy row cannot round a light one away.
    totals = np.empty(len(weight), dtype=np.float64)
    for row in range(len(indptr) - 1):
        total = 0.0
        for edge in range(indptr[row], indptr[row + 1]):
            total += weight[edge]
            totals[edge] = total
    return totals


@kernel(inline="always")
def _first_above(values: np.ndarray, low: int, high: int, bound: float) -> int:
    while low < high:
        middle = (low + high) // 2
        if values[middle] > bound:
            high = middle
        else:
            low = middle + 1
    return low


@kernel()
def _has(indptr: np.ndarray, cols: np.ndarray, row: int, col: int) -> bool:
    after = _first_above(cols, indptr[row], indptr[row + 1], col)
    return after > indptr[row] and cols[after - 1] == col


@kernel()
def _have(indptr: np.ndarray, cols: np.ndarray, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    found = np.empty(len(rows), dtype=np.bool_)
    for i in range(len(rows)):
        found[i] = _has(indptr, cols, rows[i], wanted[i])
    return found


@kernel()
def _step(indptr: np.ndarray, cols: np.ndarray, totals: np.ndarray, node: int, draw: float) -> int:
    low, high = indptr[node], indptr[node + 1]
    if len(totals) == 0:
        return cols[low + int(draw * (high - low))]
    return cols[_first_above(totals, low, high - 1, draw * totals[high - 1])]


@kernel()
def _bias(
    indptr: np.ndarray, cols: np.ndarray, previous: int, candidate: int, back: float, away: float
) -> float:
    if candidate == previous:
        return back
    return 1.0 if away == 1.0 or _has(indptr, cols, previous, candidate) else away


@kernel()
def _end_of_stretch(indptr: np.ndarray, cols: np.ndarray, previous: int, at: int, high: int) -> int:
    """How far the edges from `at` on surely share one bias.

    Only `previous` and its successors end a stretch, so a hub seen from a leaf has just a few.
    """
    col, last = cols[at], indptr[previous + 1]
    later = _first_above(cols, indptr[previous], last, col - 1)
    special = cols[later] if later < last else len(indptr)
    if col <= previous < special:
        special = previous
    return _first_above(cols, at, high, max(col, special - 1))


@kernel()
def _biased_step(
    indptr: np.ndarray,
    cols: np.ndarray,
    totals: np.ndarray,
    previous: int,
    node: int,
    back: float,
    away: float,
    rng: np.random.Generator,
) -> int:
    # Rejection needs no table per edge, which would take the sum of squared degrees in memory.
    low, high, greatest = indptr[node], indptr[node + 1], max(back, away, 1.0)
    # It goes on for longer between two hubs, where the pass below is dear.
    stretches = min(high - low, indptr[previous + 1] - indptr[previous])
    for _ in range(max(_REJECTIONS, _REJECTIONS * stretches // _SHORT_ROW)):
        candidate = _step(indptr, cols, totals, node, rng.random())
        if rng.random() * greatest < _bias(indptr, cols, previous, candidate, back, away):
            return candidate
    # An extreme p or q could reject for ever. One pass over the row draws from the same law.
    total, start, first, last = 0.0, low, low, low + 1
    while start < high:
        stop = start + 1
        if high - low > _SHORT_ROW:
            stop = _end_of_stretch(indptr, cols, previous, start, high)
        weight = _bias(indptr, cols, previous, cols[start], back, away)
        weight *= _total_before(totals, low, stop) - _total_before(totals, low, start)
        total += weight
        if rng.random() * total < weight:
            first, last = start, stop
        start = stop
    if last - first == 1:
        return cols[first]
    if len(totals) == 0:
        return cols[first + int(rng.random() * (last - first))]
    before = _total_before(totals, low, first)
    bound = before + rng.random() * (totals[last - 1] - before)
    return cols[_first_above(totals, first, last - 1, bound)]


@kernel()
def _total_before(totals: np.ndarray, low: int, edge: int) -> float:
    """The weight of the edges from `low`, where their row starts, up to `edge`."""
    return totals[edge - 1] if len(totals) and edge > low else float(edge - low)


@kernel()
def _walk(
    indptr: np.ndarray,
    cols: np.ndarray,
    totals: np.ndarray,
    walks: np.ndarray,
    back: float,
    away: float,
    rng: np.random.Generator,
) -> None:
    for walk in walks:
        for i in range(1, len(walk)):
            node = walk[i - 1]
            if indptr[node] == indptr[node + 1]:
                break
            if i == 1 or (back == 1.0 and away == 1.0):
                walk[i] = _step(indptr, cols, totals, node, rng.random())
            else:
                walk[i] = _biased_step(indptr, cols, totals, walk[i - 2], node, back, away, rng)


@kernel()
def _search(
    indptr: np.ndarray, cols: np.ndarray, hops: int, seen: np.ndarray, found: np.ndarray
) -> int:
    """Fills `found` breadth first from its first entry. Returns how many, or 0 if too many."""
    budget, size, done = len(found) - 1, 1, 0
    seen[found[0]] = True
    for _ in range(hops):
        frontier, done = found[done:size], size
        for node in frontier:
            budget -= indptr[node + 1] - indptr[node]
        if budget < 0 or len(frontier) == 0:
            break
        for node in frontier:
            for other in cols[indptr[node] : indptr[node + 1]]:
                if not seen[other]:
                    seen[other], found[size] = True, other
                    size += 1
    for node in found[:size]:
        seen[node] = False
    return size if budget >= 0 else 0


@kernel()
def _draw_within(
    indptr: np.ndarray,
    cols: np.ndarray,
    totals: np.ndarray,
    starts: np.ndarray,
    hops: int,
    limit: int,
    seen: np.ndarray,
    drawn: np.ndarray,
    rng: np.random.Generator,
) -> None:
    found = np.empty(limit + 1, dtype=np.int32)
    for i, start in enumerate(starts):
        found[0] = start
        size = _search(indptr, cols, hops, seen, found)
        for j in range(drawn.shape[1]):
            if size > 1:
                drawn[i, j] = found[1 + int(rng.random() * (size - 1))]
            elif size == 0:
                node = start
                for _ in range(1 + int(rng.random() * hops)):
                    if indptr[node] < indptr[node + 1]:
                        node = _step(indptr, cols, totals, node, rng.random())
                    if node != start:
                        drawn[i, j] = node

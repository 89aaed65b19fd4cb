"""The compiled neighbour sampler: uniform, without replacement, and seeded per node.

A node's draw depends only on the key and the node, not on the rest of its batch, so dividing a
batch among processes does not change what any node sees.
"""

import numpy as np

from datamodules.core.compiling import kernel

# Floyd's method checks each draw against the earlier ones; past this, one pass over the row wins.
_FLOYD_LIMIT = 64
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel(inline="always")
def _mix(state: np.uint64) -> np.uint64:
    """The SplitMix64 output function."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel(inline="always")
def _below(state: np.uint64, bound: int) -> np.int64:
    return np.int64(((_mix(state) >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@kernel()
def choose_edges(
    indptr: np.ndarray, nodes: np.ndarray, fanout: int, key: np.uint64
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Up to `fanout` incoming edges of each node, or all for -1.

    Returns the new row offsets, the edges' positions in the whole graph, and for each node its
    number of edges over the number chosen.
    """
    count = len(nodes)
    starts = np.empty(count, np.int64)
    sizes = np.empty(count, np.int64)
    # A loop of loads alone lets the processor overlap their cache misses.
    for i in range(count):
        starts[i] = indptr[nodes[i]]
        sizes[i] = indptr[nodes[i] + 1] - starts[i]
    offsets = np.zeros(count + 1, np.int64)
    for i in range(count):
        offsets[i + 1] = offsets[i] + (sizes[i] if fanout < 0 else min(sizes[i], fanout))
    chosen = np.empty(offsets[count], np.int64)
    scale = np.ones(count, np.float32)
    for i in range(count):
        start, size, out = starts[i], sizes[i], offsets[i]
        if fanout < 0 or size <= fanout:
            for j in range(size):
                chosen[out + j] = start + j
            continue
        scale[i] = size / fanout
        state = _mix(key + np.uint64(nodes[i]) * _GOLDEN)
        if fanout <= _FLOYD_LIMIT:
            for j in range(fanout):
                state += _GOLDEN
                last = size - fanout + j
                pick = start + _below(state, last + 1)
                taken = False
                for earlier in range(j):
                    taken |= chosen[np.uint64(out + earlier)] == pick
                chosen[np.uint64(out + j)] = start + last if taken else pick
        else:
            for j in range(size):
                state += _GOLDEN
                if _below(state, size - j) < offsets[i + 1] - out:
                    chosen[out] = start + j
                    out += 1
    return offsets, chosen, scale


@kernel()
def relabel(
    cols: np.ndarray, chosen: np.ndarray, nodes: np.ndarray, local: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Number the chosen edges' sources after `nodes`, in order of first appearance.

    `local` maps whole-graph numbers to local ones, with -1 for the unseen, and is updated.
    Returns the edges' local sources and the longer list of nodes.
    """
    sources = np.empty(len(chosen), np.int32)
    for e in range(len(chosen)):
        sources[e] = cols[np.uint64(chosen[e])]
    count = len(nodes)
    grown = np.empty(min(count + len(chosen), len(local)) + 1, np.int64)
    for i in range(count):
        grown[i] = nodes[i]
    # No branch here: whether a node is new cannot be predicted.
    for e in range(len(sources)):
        node = np.uint32(sources[e])
        known = local[node]
        new = np.int32(known < 0)
        label = known + new * (np.int32(count) + 1)
        grown[np.uint64(count)] = node
        local[node] = label
        sources[e] = label
        count += int(new)
    return sources, grown[:count]

"""Degree bucketing, for what reads a node's neighbours, or a graph's nodes, as a sequence.

Padding every node to the largest degree costs nodes × hub degree in memory, and lets a hub change
other nodes' outputs. Here only nodes of like degree are processed together.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from datamodules.batching.batch import Block
from datamodules.errors import UsageError

# Neighbours in one bucket, padding included, unless a single node has more.
BUCKET_SIZE = 2**15
# Past this many edges × width, the backward pass recomputes each bucket and stores none.
RECOMPUTE_ABOVE = 2**23
# cuDNN's RNNs fail on a longer sequence.
MAX_STEPS = 2**16 - 1


class Bucket(NamedTuple):
    """`neighbours` has a row for each of `nodes`, padded beyond its `degree` with repeats."""

    nodes: Tensor
    neighbours: Tensor
    degree: Tensor

    def real(self) -> Tensor:
        """Which of `neighbours` are no padding."""
        steps = torch.arange(self.neighbours.shape[1], device=self.degree.device)
        return steps < self.degree[:, None]

    def shuffled(self) -> Tensor:
        keys = torch.rand(self.neighbours.shape, device=self.degree.device, dtype=torch.float32)
        return self.neighbours.gather(1, keys.masked_fill(~self.real(), 2).argsort(dim=1))


def block_of_messages(index: Tensor, num_nodes: int) -> Block:
    """The block whose sources are PyG's per-edge messages. `index` need not be sorted."""
    indptr = F.pad(torch.bincount(index, minlength=num_nodes).cumsum(0), (1, 0))
    return Block(indptr, index.argsort(stable=True), num_nodes, len(index))


def degree_buckets(block: Block, padded: bool) -> list[Bucket]:
    """The nodes that have neighbours, by equal degree or, if `padded`, within a factor of two."""
    if block.indptr is None:
        raise UsageError(
            "An aggregator that groups nodes by degree, as lstm does, cannot be exported. "
            "Train with mean, sum, max or pool, or serve the checkpoint with zoo.load."
        )
    indptr = block.indptr.long()
    degree, nodes = indptr.diff().sort(stable=True)
    on_host = block.host_indptr
    ascending = degree.cpu().numpy() if on_host is None else np.sort(np.diff(on_host.numpy()))
    buckets, stop = [], len(ascending)
    while stop and (longest := int(ascending[stop - 1])):
        start = int(np.searchsorted(ascending, longest // 2 + 1 if padded else longest))
        part = slice(max(start, stop - max(BUCKET_SIZE // longest, 1)), stop)
        steps = torch.arange(longest, device=degree.device).minimum(degree[part, None] - 1)
        neighbours = block.cols[indptr[nodes[part], None] + steps].long()
        buckets.append(Bucket(nodes[part], neighbours, degree[part]))
        stop = part.start
    return buckets


def reduce_buckets(
    reduce: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    block: Block,
    *,
    padded: bool,
    shuffle: bool,
) -> Tensor:
    """Calls `reduce(sequences, degree)` on each bucket. Nodes with no neighbour get zeros.

    `sequences` has shape (nodes, steps, width).
    """
    buckets = block.cached(("buckets", padded), lambda: degree_buckets(block, padded))
    if not buckets:
        # One blank sequence gives the width, and the zero gradients that DDP waits for.
        blank = F.pad(x[:0], (0, 0, 0, 2))[None]
        none = reduce(blank, torch.full((1,), 2, device=x.device))[:0]
        return F.pad(none, (0, 0, 0, block.num_dst))

    def reduce_one(x: Tensor, neighbours: Tensor, degree: Tensor) -> Tensor:
        return reduce(F.embedding(neighbours, x), degree)

    run: Callable[..., Tensor] = reduce_one
    if torch.is_grad_enabled() and len(block.cols) * x.shape[1] > RECOMPUTE_ABOVE:
        run = partial(checkpoint, reduce_one, use_reentrant=False)
    rows = torch.cat([run(x, b.shuffled() if shuffle else b.neighbours, b.degree) for b in buckets])
    nodes = torch.cat([bucket.nodes for bucket in buckets])
    return rows.new_zeros(block.num_dst, rows.shape[1]).index_copy(0, nodes, rows)


def read_sequences(rnn: nn.RNNBase, x: Tensor, block: Block) -> Tensor:
    """A one-way, batch-first RNN's output at each node's last neighbour, before any padding."""

    def last_output(sequences: Tensor, degree: Tensor) -> Tensor:
        # Autocast would pick a half-precision LSTM kernel that many CPUs lack.
        with torch.autocast(x.device.type, enabled=False):
            parts, state = [], None
            for steps in sequences.to(next(rnn.parameters()).dtype).split(MAX_STEPS, 1):
                part, state = rnn(steps, state)
                parts.append(part)
        outputs = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        return outputs[torch.arange(len(degree), device=degree.device), degree - 1]

    return reduce_buckets(last_output, x, block, padded=True, shuffle=rnn.training)

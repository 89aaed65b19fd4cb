"""The one batch type, made of plain tensors so that every device and DDP can take it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor


def as_tensor(array: np.ndarray) -> Tensor:
    """Shares the array's memory, unless that is read-only."""
    return torch.from_numpy(np.require(array, requirements=["C", "W", "E"]))


@dataclass(frozen=True)
class Needs:
    """What a model asks of its batches.

    Attributes:
        hops: How many rounds of message passing it runs.
        degrees: Whether it reads `Block.degrees`.
        both_directions: Whether it reads `Block.reverse`.
        unscored_nodes: Whether training reads the outputs of nodes that have no loss term.
        batch_statistics: Whether training rows affect each other, which rules pruning out.
        adjacency_rows: Whether `Subgraph.x` starts with each node's row of the adjacency matrix.
        features: Whether it reads `Subgraph.x`.
        walks: The `p` and `q` of the random walks that it learns from, if walks define it.
        whole_graph: Whether it is right on the whole graph only, in evaluation too.
        degree_inputs: The degrees that `Subgraph.x` ends with, as `tame_degrees` takes them.
        edge_features: Whether it reads the `edge_attr` of `Block.listed`.
        walk_steps: How many return probabilities of random walks follow the features.
        fingerprints: Whether it reads `CollectionBatch.fingerprints`.
        examples: The class path of the `Examples` that it learns from, if not the task's own.
        common_neighbours: Whether it reads `Batch.common`. A training step's links then pass no
            messages in that step.
        edge_types: Whether it reads the `edge_type` of `Block.listed`.
        activity: Whether `Subgraph.x` ends with the counts of each node's earlier events.
    """

    hops: int
    degrees: bool = False
    both_directions: bool = False
    unscored_nodes: bool = False
    batch_statistics: bool = False
    adjacency_rows: bool = False
    features: bool = True
    walks: tuple[float, float] | None = None
    whole_graph: bool = False
    degree_inputs: tuple[tuple[float, ...], ...] = ()
    edge_features: bool = False
    walk_steps: int = 0
    examples: str = ""
    common_neighbours: bool = False
    edge_types: bool = False
    activity: bool = False

    @property
    def listed(self) -> bool:
        return self.edge_features or self.edge_types

    fingerprints: bool = False

    @property
    def prunable(self) -> bool:
        """Whether a training step may leave out the nodes that its loss does not depend on."""
        return not (self.batch_statistics or self.unscored_nodes or self.whole_graph)


# Whatever keeps a copy of itself on an accelerator, with the keys of those copies in its cache.
_copied: WeakKeyDictionary["Movable", set[Any]] = WeakKeyDictionary()


@contextmanager
def leaving_devices() -> Iterator[None]:
    """Afterwards, drop the copies on accelerators. A model or a data module may long outlive
    its run, and would keep the run's graph there."""
    try:
        yield
    finally:
        while _copied:
            original, keys = _copied.popitem()
            for key in keys:
                original.cache.pop(key, None)


class Movable:
    """Moves its tensors to a device once, and keeps the copy for later steps.

    Subclasses are not dataclasses, because Lightning would copy those field by field each step.

    Attributes:
        reused: Whether it serves many steps, so that precomputing on it pays.
        host_indptr: In a copy on an accelerator, the original `indptr`, which can be read
            without waiting for the device.
    """

    reused = False
    host_indptr: Tensor | None = None

    def __init__(self) -> None:
        # Whatever a model derives from a graph is kept here, so it can never meet another graph.
        self.cache: dict[Any, Any] = {}
        self.dtype: torch.dtype | None = None

    def cached(self, key: Any, build: Callable[[], Any]) -> Any:
        if key not in self.cache:
            # What is built during an evaluation must stay usable in training.
            with torch.inference_mode(False):
                self.cache[key] = build()
        return self.cache[key]

    def to(self, device: torch.device, dtype: torch.dtype | None = None) -> Self:
        """A copy on `device`. `dtype` applies to features; weights and targets keep theirs."""
        if device.type != "cpu":
            _copied.setdefault(self, set()).add((device, dtype))
        return self.cached((device, dtype), lambda: self._moved(device, dtype))

    def pin(self) -> Self:
        """Page-lock its tensors, so that the host can go on while CUDA copies them.

        What is `reused` moves only once, and is left alone.
        """

        def pinned(value: Any) -> Any:
            if isinstance(value, list):
                return [pinned(item) for item in value]
            if isinstance(value, Movable):
                return value.pin()
            return value.pin_memory() if isinstance(value, Tensor) else value

        if not self.reused:
            vars(self).update({name: pinned(value) for name, value in vars(self).items()})
        return self

    def _moved(self, device: torch.device, dtype: torch.dtype | None) -> Self:
        to_host = device.type == "cpu"

        def move(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return [move(name, item) for item in value]
            if isinstance(value, Movable):
                return value.to(device, dtype)
            if isinstance(value, Tensor):
                cast = dtype if name in ("x", "values", "edge_attr") else None
                if to_host and value.is_cpu and cast in (None, value.dtype):
                    return value
                if device.type == "mps" and value.dtype == torch.float64:
                    value = value.float()  # MPS has no double precision.
                return value.to(device=device, dtype=cast, non_blocking=device.type == "cuda")
            return value

        moved = object.__new__(type(self))
        vars(moved).update({name: move(name, value) for name, value in vars(self).items()})
        moved.cache, moved.dtype = {}, dtype
        if (indptr := getattr(self, "indptr", None)) is not None:
            on_host = indptr if indptr.is_cpu else self.host_indptr
            moved.host_indptr = None if device.type == "cpu" else on_host
        return moved


class SparseRows(Movable):
    """A CSR matrix of node features."""

    def __init__(self, indptr: Tensor, cols: Tensor, values: Tensor, width: int) -> None:
        super().__init__()
        self.indptr, self.cols, self.values, self.width = indptr, cols, values, width


class Block(Movable):
    """The edges of one round of message passing, grouped by destination.

    Destinations are the first `num_dst` of the `num_src` sources, in the same order. A node's
    neighbours stand in the order of their numbers in the whole graph, unless they were sampled.

    Attributes:
        indptr: Destination `i` receives from `cols[indptr[i]:indptr[i + 1]]`. It is `None` in an
            exported model, whose edges are unsorted and described by `rows` alone.
        weight: Edge weights, or `None` for all ones.
        degrees: For each source, in the whole graph: the weight of its incoming edges and of its
            outgoing edges (both without self-loops), and the weight of its self-loop (0 if none).
        scale: For each destination, its number of neighbours over the number sampled.
        reverse: The block of the same nodes with every edge turned round.
        listed: The block of the same nodes with the edges as they were listed: parallel ones are
            apart, even in an undirected graph, and each has its own weight and features.
        edge_attr: In a `listed` block, each edge's scaled features.
        edge_type: In a `listed` block, the type of each message, below `spec.num_edge_types`.
        node_type: There too, the number of each source's kind, if the nodes have kinds.
        members: In a batch of whole graphs, the block that leads from the nodes to their graphs.
    """

    listed: "Block | None" = None
    members: "Block | None" = None
    edge_attr: Tensor | None = None
    edge_type: Tensor | None = None
    node_type: Tensor | None = None

    def __init__(
        self,
        indptr: Tensor | None,
        cols: Tensor,
        num_dst: int,
        num_src: int,
        weight: Tensor | None = None,
        degrees: Tensor | None = None,
        scale: Tensor | None = None,
        reverse: "Block | None" = None,
        reused: bool = False,
    ) -> None:
        super().__init__()
        self.indptr, self.cols, self.num_dst, self.num_src = indptr, cols, num_dst, num_src
        self.weight, self.degrees, self.scale = weight, degrees, scale
        self.reverse, self.reused = reverse, reused

    def keeping(self, keep: Tensor) -> "Block":
        """Only the edges whose entry in the mask is true, without `reverse` and `listed`."""
        assert self.indptr is not None
        indptr = torch.nn.functional.pad(keep.cumsum(0), (1, 0)).int().index_select(0, self.indptr)
        # Each use of the mask as an index would wait for the device.
        places = keep.nonzero()[:, 0]
        kept = Block(indptr, self.cols[places], self.num_dst, self.num_src)
        kept.degrees, kept.scale, kept.dtype = self.degrees, self.scale, self.dtype
        kept.members, kept.node_type = self.members, self.node_type
        kept.weight = None if self.weight is None else self.weight[places]
        kept.edge_attr = None if self.edge_attr is None else self.edge_attr[places]
        kept.edge_type = None if self.edge_type is None else self.edge_type[places]
        return kept

    @cached_property
    def rows(self) -> Tensor:
        """The destination of each edge, as int64."""
        assert self.indptr is not None
        with torch.inference_mode(False):
            return torch.repeat_interleave(self.indptr.diff().long(), output_size=len(self.cols))


class Subgraph(Movable):
    """What a model needs to compute some nodes' outputs.

    Attributes:
        nodes: The input nodes' numbers in the whole graph. The output nodes come first.
        x: The input nodes' features.
        blocks: One per round of message passing, the first round first.
    """

    def __init__(self, nodes: Tensor, x: Tensor | SparseRows, blocks: list[Block]) -> None:
        super().__init__()
        self.nodes, self.x, self.blocks = nodes, x, blocks


class Batch(Movable):
    """One process's share of a step.

    Attributes:
        graph: A `Subgraph`, or a `Layerwise` request when the graph is too large for one.
        index: For each item, its row (or row of rows, for pairs) in the model's output.
            `None` means that the output's rows are the items.
        target: What each item should score.
        weight: Each item's weight in the loss, or `None` for all ones.
        loss_scale: Multiplies the weighted sum of the items' losses, so that DDP's average over
            processes is the mean over the whole step, however uneven the shares are.
        common: Leads from the model's output to each pair whose common neighbour that row is.
    """

    common: Block | None = None

    def __init__(
        self,
        graph: Any,
        index: Tensor | None,
        target: Tensor,
        weight: Tensor | None = None,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.graph, self.index, self.target = graph, index, target
        self.weight, self.loss_scale = weight, loss_scale

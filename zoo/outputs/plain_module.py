"""A trained model as a plain torch module, which PyG's explainers can mask."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import MessagePassing

from datamodules.batching.batch import Block, Subgraph
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.nn import Encoder
from zoo.nn.foreign import copy_of
from zoo.nn.layer import BothDirections
from zoo.nn.mixture import Mixture
from zoo.nn.whole import Scaling, block_of, directed, listed_edges, with_degrees


class EdgeMask(MessagePassing):
    """Gives each edge's mask. Explainers hand their masks to `MessagePassing` modules only."""

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor | None:
        return self.propagate(edge_index, x=x[:, :1])[:, 0] if self.explain else None

    def message(self, x_j: Tensor) -> Tensor:
        return torch.ones_like(x_j)

    def aggregate(self, inputs: Tensor, index: Tensor) -> Tensor:
        return inputs


class PlainModule(nn.Module):
    """A copy of a model's weights, with the scaling and direction of its training."""

    def __init__(
        self,
        encoder: Encoder,
        task: Any,
        spec: GraphSpec,
        as_batch: Callable[[Subgraph, Tensor, int], Subgraph],
    ) -> None:
        super().__init__()
        self._as_batch = as_batch
        self.encoder, self.task, self.spec = copy_of(encoder), copy.deepcopy(task), spec
        self.scaling, self.edge_mask = Scaling(spec.scaling, spec.num_features), EdgeMask()
        if encoder.needs.edge_features:
            self.edge_scaling = Scaling(spec.edge_scaling, spec.num_edge_features)
        # A mask is for the caller's edges, and these layers see them merged and sorted.
        self._hide_layers()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        """Each node's raw class scores, value or vector, from unscaled features.

        With a target per graph, it gives a row for each graph that `batch` names, or just one.
        """
        self._check(x, edge_index)
        x, size = self.scaling(x.to_dense().to(self.scaling.mean.dtype)), len(x)
        mask = given_mask = self.edge_mask(x, edge_index)
        direction = self.spec.direction
        src, dst = edge_index.long()
        src, dst, weight = directed(src, dst, edge_weight, direction, size + 1)
        real = src < size
        src, dst, weight = src[real], dst[real], None if weight is None else weight[real]
        x = with_degrees(x, src, dst, weight, self.encoder.needs)
        if mask is not None and direction == "undirected":
            mask = _mask_of_pairs(mask, edge_index.long(), dst * size + src, size)
        ends = [(src, dst), (dst, src)][: 1 + self.encoder.needs.both_directions]
        sides = [_sorted(*each, x, weight, mask) for each in ends]
        first = sides[0][0]
        first.reverse = sides[1][0] if len(sides) > 1 else None
        if self.encoder.needs.edge_features:
            listed = self._listed(x, edge_index.long(), edge_weight, given_mask, edge_attr)
            for (block, _), (apart, _) in zip(sides, listed, strict=True):
                block.listed, apart.degrees = apart, block.degrees
            sides = listed + sides
        blocks, masks = zip(*sides, strict=True)
        graph = Subgraph(torch.arange(size, device=x.device), x, [first] * self.encoder.needs.hops)
        batch = graph.nodes * 0 if batch is None else batch.long()
        if batch.shape != (size,) or (batch.diff() < 0).any():
            raise UsageError("batch must hold each node's graph, in rising order.")
        graph = self._as_batch(graph, batch, int(batch[-1]) + 1 if size else 1)
        output = self.encoder(graph) if mask is None else self._masked(graph, blocks, masks)
        return self.task.plain_output(output)

    def _listed(
        self,
        x: Tensor,
        edges: Tensor,
        weight: Tensor | None,
        mask: Tensor | None,
        edge_attr: Tensor | None,
    ) -> list[tuple[Block, Tensor | None]]:
        """For each direction that the model reads, its `Block.listed` and that block's mask."""
        shape = (edges.shape[1], self.spec.num_edge_features)
        rows = edge_attr[:, None] if edge_attr is not None and edge_attr.dim() == 1 else edge_attr
        if rows is None or rows.shape != shape:
            raise UsageError(f"The model reads edge features: pass edge_attr= of shape {shape}.")
        direction, size = self.spec.direction, len(x)
        src, dst, numbers = listed_edges(edges[0], edges[1], rows, weight, direction, size + 1)
        src, dst, numbers = (each[src < size] for each in (src, dst, numbers))
        values = (weight, mask, self.edge_scaling(rows.to(x.dtype)))
        taken = [None if each is None else each[numbers] for each in values]
        ends = [(src, dst), (dst, src)][: 1 + self.encoder.needs.both_directions]
        return [_sorted(*each, x, *taken) for each in ends]

    def _masked(self, graph: Subgraph, blocks: tuple[Block, ...], masks: tuple[Any, ...]) -> Tensor:
        encoder = self.encoder
        if self._layers():
            with self._masking_layers(blocks, masks):
                return encoder(graph)
        if not encoder.layerwise or encoder.needs.edge_features or isinstance(encoder, Mixture):
            # Code that passes messages in its own way can only be reached through the weights.
            for block, mask in zip(blocks, masks, strict=True):
                block.weight = mask if block.weight is None else block.weight * mask
            return encoder(graph)
        spread, sources, factor = _with_a_source_per_edge(blocks, masks)
        h, carry = encoder.begin(graph)
        for hop in range(encoder.depth(False)):
            h, carry = encoder.step(hop, h.index_select(0, sources) * factor, carry, spread)
        return encoder.end(h, carry, False)

    @contextmanager
    def _masking_layers(self, blocks: tuple[Block, ...], masks: tuple[Any, ...]) -> Iterator[None]:
        against = [each.against for each in self.modules() if isinstance(each, BothDirections)]
        sides: list[list[nn.Module]] = [[self.encoder], against]
        for layer in self._layers():
            layer.explain = None
        try:
            for parts, block, mask in zip(sides, blocks, masks, strict=False):
                for part in parts:
                    set_masks(part, mask, torch.stack([block.cols, block.rows]), False)
            for layer in self._layers():
                # PyG leaves a subclass with its base's generated code, which knows no masks.
                if layer.propagate.__module__.endswith("_propagate"):
                    layer.propagate = MessagePassing.propagate.__get__(layer)
            yield
        finally:
            clear_masks(self.encoder)
            self._hide_layers()

    def _layers(self) -> list[MessagePassing]:
        return [each for each in self.encoder.modules() if isinstance(each, MessagePassing)]

    def _hide_layers(self) -> None:
        for layer in self._layers():
            layer.decomposed_layers, layer.explain = 1, False

    def _check(self, x: Tensor, edge_index: Tensor) -> None:
        if x.dim() != 2 or x.shape[1] != self.spec.num_features:
            raise UsageError(
                f"x must have the shape (nodes, {self.spec.num_features}), not {tuple(x.shape)}."
            )
        if edge_index.dim() != 2 or len(edge_index) != 2:
            raise UsageError(f"edge_index must have two rows, unlike {tuple(edge_index.shape)}.")
        if edge_index.numel() and not 0 <= edge_index.min() <= edge_index.max() < len(x):
            raise UsageError(f"An edge names a node outside 0 to {len(x) - 1}.")


def _mask_of_pairs(mask: Tensor, listed: Tensor, keys: Tensor, size: int) -> Tensor:
    """A message takes the mask of the edges listed its way, or else of those listed against it."""
    result = mask.new_ones(len(keys))
    for src, dst in (listed.flip(0), listed):
        places = torch.searchsorted(keys, dst * size + src)
        result = result.scatter_reduce(0, places, mask, "mean", include_self=False)
    return result


def _sorted(
    src: Tensor,
    dst: Tensor,
    x: Tensor,
    weight: Tensor | None,
    mask: Tensor | None,
    edge_attr: Tensor | None = None,
) -> tuple[Block, Tensor | None]:
    """A block as a data module would make it, and the mask in the order of its edges."""
    size = len(x)
    order = (dst * size + src).argsort(stable=True)
    block = block_of(src[order], dst[order], None if weight is None else weight[order], size)
    bounds = torch.arange(size + 1, device=x.device)
    block.indptr = torch.searchsorted(block.rows, bounds, out_int32=True)
    block.cols, block.dtype = block.cols.int(), x.dtype
    block.edge_attr = None if edge_attr is None else edge_attr[order]
    return block, None if mask is None else mask[order]


def _with_a_source_per_edge(
    blocks: tuple[Block, ...], masks: tuple[Tensor, ...]
) -> tuple[Block, Tensor, Tensor]:
    """A block in which each edge starts at its own copy of its source, so that any layer can be
    masked by scaling rows. Also each row's node and factor. Self-loops stay unmasked."""
    size = blocks[0].num_dst
    own = torch.arange(size, device=masks[0].device)
    sources = torch.cat([own, *(block.cols.long() for block in blocks)])
    spread = []
    for side, block in enumerate(blocks):
        copies = torch.arange(len(block.cols), device=own.device) + size + side * len(block.cols)
        cols = torch.where(block.cols == block.rows, block.rows, copies).int()
        assert block.degrees is not None
        degrees = block.degrees.index_select(0, sources)
        spread.append(Block(block.indptr, cols, size, len(sources), block.weight, degrees))
        spread[-1].dtype = block.dtype
    spread[0].reverse = spread[1] if len(spread) > 1 else None
    return spread[0], sources, torch.cat([masks[0].new_ones(size), *masks])[:, None]

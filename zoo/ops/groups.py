"""A product in which each row has the weights of its type, without a loop over the types."""

import torch
from torch import Tensor

from datamodules.batching.batch import Block
from zoo.ops.backends import gather
from zoo.ops.operator import SparseOperator
from zoo.ops.pattern import Pattern

_LEAST_TILE = 8


class Tiles:
    """Lays rows out by type and pads each type to whole tiles, so that one batched product serves.

    Attributes:
        slots: Each row's place in that layout, which has `size` rows.
    """

    def __init__(self, types: Tensor) -> None:
        ordered, order = types.sort(stable=True)
        present, counts = ordered.unique_consecutive(return_counts=True)
        # Longer tiles hold more padding, and shorter ones more copies of the weights.
        mean = len(types) // max(len(present), 1)
        self.length = max(_LEAST_TILE, min(mean // 4, int(8 * mean**0.5)))
        tiles = (counts + self.length - 1) // self.length
        self.types = present.repeat_interleave(tiles)
        self.size = len(self.types) * self.length
        padding = tiles * self.length - counts
        shifts = (padding.cumsum(0) - padding).repeat_interleave(counts)
        places = torch.arange(len(types), device=types.device) + shifts
        self.slots = torch.empty_like(order).index_copy_(0, order, places)

    def product(self, rows: Tensor, weights: Tensor) -> Tensor:
        """`weights` is (types, in, out) or, for separate heads, (types, heads, in, out)."""
        own = weights.index_select(0, self.types)
        tiled = rows.view(len(own), self.length, *weights.shape[1:-1])
        output = (
            tiled @ own if weights.dim() == 3 else (tiled.transpose(1, 2) @ own).transpose(1, 2)
        )
        return output.flatten(2).flatten(0, 1)


class Groups:
    """A block's edges in groups, one for each destination and type of message that occur together.

    Attributes:
        block: Leads from the sources to the groups, which are laid out in `tiles`.
        owners: The destination of each group.
    """

    def __init__(self, block: Block) -> None:
        assert block.edge_type is not None
        count, device = max(block.num_dst, 1), block.cols.device
        keys, edges = (block.edge_type * count + block.rows).sort(stable=True)
        keys, sizes = keys.unique_consecutive(return_counts=True)
        self.tiles = tiles = Tiles(keys // count)
        slots, owners = tiles.slots, keys % count

        def padded(values: Tensor) -> Tensor:
            return values.new_zeros(tiles.size).index_copy_(0, slots, values)

        self.owners = padded(owners)
        indptr = torch.nn.functional.pad(padded(sizes).cumsum(0), (1, 0)).int()
        self.block = Block(indptr, block.cols[edges], tiles.size, block.num_src)
        self.block.weight = None if block.weight is None else block.weight[edges]
        self.block.scale = None if block.scale is None else block.scale[self.owners]
        self.block.dtype, self.block.reused = block.dtype, block.reused
        owners, order = owners.sort(stable=True)
        bounds = torch.arange(block.num_dst + 1, device=device)
        indptr = torch.searchsorted(owners, bounds, out_int32=True)
        self._sum = SparseOperator(Pattern(indptr, slots[order].int(), (block.num_dst, tiles.size)))

    def product(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Each group's row times the weights of its type."""
        return self.tiles.product(rows, weights)

    def of_destinations(self, rows: Tensor) -> Tensor:
        """Each group's destination's row."""
        return gather(rows, self.owners)

    def total(self, rows: Tensor) -> Tensor:
        """The sum of each destination's groups."""
        return self._sum @ rows


class OneGroup:
    """The same for a block without types, where each destination is a group."""

    def __init__(self, block: Block) -> None:
        self.block = block

    def product(self, rows: Tensor, weights: Tensor) -> Tensor:
        return rows @ (weights[0] if weights.dim() == 3 else torch.block_diag(*weights[0]))

    def of_destinations(self, rows: Tensor) -> Tensor:
        return rows

    def total(self, rows: Tensor) -> Tensor:
        return rows


def groups_of(block: Block, typed: bool) -> Groups | OneGroup:
    if not typed or (listed := block.listed) is None:
        return OneGroup(block)
    groups: Groups = listed.cached("groups", lambda: Groups(listed))
    return groups

"""Where the inputs of a model's training items lie, and how far from there others do."""

from dataclasses import replace
from functools import singledispatch
from typing import NamedTuple, Self

import torch
from torch import Tensor

from datamodules.batching.batch import Needs, Subgraph
from datamodules.collection.sampler import CollectionBatch
from zoo.nn.encoder import Encoder, State

#: More features than this are added up into this many columns.
_FOLDED_WIDTH = 256


class Region(NamedTuple):
    """Each input's moments and range in training.

    Distances between a network's vectors would miss strange inputs, which often get usual vectors.

    Attributes:
        edge: The distance from the mean within which nine in ten training items lie.
    """

    mean: Tensor
    scale: Tensor
    least: Tensor
    greatest: Tensor
    edge: Tensor

    @classmethod
    def of(cls, inputs: Tensor) -> Self | None:
        """`None` if the items are all alike."""
        (least, greatest), scale = inputs.aminmax(dim=0), inputs.std(0, correction=0)
        if not (varied := least < greatest).any():
            return None
        # The floor keeps an input that hardly varied in training from outweighing all others.
        mean, scale = inputs.mean(0), scale.clamp(min=0.3 * scale[varied].median())
        edge = ((inputs - mean) / scale).norm(dim=1).quantile(0.9).clamp(min=1)
        return cls(mean, scale, least, greatest, edge)

    def distances(self, inputs: Tensor) -> Tensor:
        """A column, in units of `edge`. An input beyond its range adds to it, whatever the rest."""
        span = (self.greatest - self.least).maximum(self.scale)
        beyond = (inputs - inputs.clamp(self.least, self.greatest)).abs() / span
        usual = ((inputs - self.mean) / self.scale).norm(dim=1) / self.edge
        return (usual + 4 * beyond.amax(1).clamp(max=2).square())[:, None]


class Inputs(Encoder):
    """Gives each item's own inputs or, with a `region`, their distance from it, on the CPU."""

    def __init__(self, needs: Needs, region: Region | None = None) -> None:
        super().__init__()
        self.needs = replace(needs, edge_features=False, edge_types=False)
        self.region, self.out_width = region, _FOLDED_WIDTH

    def depth(self, embed: bool) -> int:
        return 0

    def begin(self, graph: Subgraph) -> State:
        inputs = _inputs(graph).cpu()
        return inputs if self.region is None else self.region.distances(inputs), None


@singledispatch
def _inputs(graph: Subgraph) -> Tensor:
    """An item's own features. Its past in linked tables is left out, since that always grows."""
    return _features(graph, graph.blocks[-1].num_dst if graph.blocks else len(graph.nodes))


@_inputs.register
def _with_nodes(graph: CollectionBatch) -> Tensor:
    """The maximum shows one strange atom among many."""
    count, members = len(graph.nodes), graph.members
    x, owners = _features(graph.inner, members.num_src), members.rows
    sizes = owners.bincount(minlength=members.num_dst)[:, None]
    empty = x.new_zeros(members.num_dst, x.shape[1])
    greatest = empty.scatter_reduce(0, owners[:, None].expand_as(x), x, "amax", include_self=False)
    pooled = [sizes.log1p(), empty.index_add(0, owners, x) / sizes.clamp(min=1), greatest]
    return torch.cat([_features(graph, count), torch.cat(pooled, 1)[:count]], 1)


def _features(graph: Subgraph, count: int) -> Tensor:
    if isinstance(x := graph.x, Tensor):
        if x.shape[1] <= _FOLDED_WIDTH:
            return x[:count].float()
        folded = x.new_zeros(count, _FOLDED_WIDTH, dtype=torch.float32)
        columns = torch.arange(x.shape[1], device=x.device) % _FOLDED_WIDTH
        return folded.index_add(1, columns, x[:count].float())
    rows = torch.repeat_interleave(x.indptr[: count + 1].diff().long())
    places = rows, x.cols[: len(rows)].long() % _FOLDED_WIDTH
    folded = x.values.new_zeros(count, min(x.width, _FOLDED_WIDTH), dtype=torch.float32)
    return folded.index_put(places, x.values[: len(rows)].float(), accumulate=True)

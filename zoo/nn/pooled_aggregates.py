"""A graph's own columns and summaries of its nodes, as one row of a table."""

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.collection.sampler import CollectionBatch, CollectionSampler
from datamodules.core.scaling import apply_scaling
from zoo.nn.aggregates import Aggregates
from zoo.ops import as_rows, dense, propagation

_FITTED_GRAPHS = 5_000


class PooledAggregates(nn.Module):
    """The number of nodes, and the sum, mean and maximum of each of their `Aggregates`."""

    def __init__(self, num_features: int, hops: int, own_width: int) -> None:
        super().__init__()
        self.nodes, self.own_width = Aggregates(num_features, hops), own_width
        self.width, self.is_wide = 1 + own_width + 3 * self.nodes.width, True

    def fit(self, sampler: CollectionSampler, graphs: np.ndarray, residuals: np.ndarray) -> None:
        """Choose what stands for wide features, as if each node had its graph's target."""
        if self.nodes.is_wide:
            some = slice(None, None, -(-len(graphs) // _FITTED_GRAPHS))
            rows = apply_scaling(sampler.spec.scaling, sampler.graphs.taking(graphs[some]).features)
            self.nodes.choose(
                rows, residuals[some].repeat(sampler.graphs.sizes(graphs[some]), axis=0)
            )

    def forward(self, graph: CollectionBatch) -> Tensor:
        h, table = self.nodes.begin(as_rows(graph.inner.x))
        for hop, block in enumerate(graph.inner.blocks):
            h, table = self.nodes.step(hop, h, table, block)
        table, members = table.contiguous(), graph.members
        total = propagation(members, "sum")
        sizes, sums = total @ torch.ones_like(table[:, :1]), total @ table
        pooled = torch.cat([sizes, sums, sums / sizes.clamp(min=1), total.max(table)], 1)
        own = dense(as_rows(graph.x))[:, : self.own_width].to(table)
        return torch.cat([own, pooled[: len(own)]], 1)

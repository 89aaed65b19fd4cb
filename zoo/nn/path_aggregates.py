"""A row's columns and summaries of the rows that it links to, as one row of a table."""

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batching.batch import SparseRows
from datamodules.batching.sampler import Sampler
from datamodules.core.spec import RelationalSpec
from datamodules.relational.sampler import RelationalBatch
from datamodules.relational.tables import AGE_INPUTS, counted_relations, paths
from datamodules.relational.windows import windows_within
from zoo.nn.aggregates import OWN
from zoo.ops import as_rows, dense, propagation

#: So many of the latest rows have a mean of their own.
RECENT = 4


class PathAggregates(nn.Module):
    """One linked row adds its summary. Many add their mean, maximum, recent mean and latest row."""

    def __init__(self, schema: RelationalSpec, hops: int) -> None:
        super().__init__()
        self.schema, self.paths = schema, paths(schema, hops)
        self.columns = [schema["tables"][path.table]["main"] for path in self.paths]
        if (width := schema["tables"][schema["target"]]["width"]) <= OWN:
            self.columns[0] = list(range(width))
        self.width = self._width(0) + len(windows_within(schema, hops))
        self.is_wide = self.width > 200

    def fit(self, sampler: Sampler, rows: np.ndarray, residuals: np.ndarray) -> None:
        """The schema has chosen the columns already."""

    def forward(self, graph: RelationalBatch) -> Tensor:
        summary = self._summary(0, graph)
        return torch.cat([summary, dense(as_rows(graph.windows.x)).to(summary)], 1)

    def _children(self, place: int) -> list[tuple[int, bool]]:
        children = ((n, path) for n, path in enumerate(self.paths) if path.parent == place)
        return [(n, self.schema["relations"][path.relation]["many"]) for n, path in children]

    def _own_width(self, place: int) -> int:
        # Counts of links are no part of the columns alone.
        counts = len(counted_relations(self.schema, self.paths[place].table)) * (
            len(self.paths) > 1
        )
        return len(self.columns[place]) + counts + (place > 0)

    def _width(self, place: int) -> int:
        children = self._children(place)
        linked = (self._width(n) + 3 * many * self._own_width(n) for n, many in children)
        return self._own_width(place) + sum(linked)

    def _summary(self, place: int, graph: RelationalBatch) -> Tensor:
        branch, table = graph.branches[place], graph.tables[self.paths[place].table]
        parts = [_chosen(table.x, self.columns[place]).index_select(0, branch.index)]
        parts += [branch.x[:, :1]] * (place > 0) + [branch.x[:, AGE_INPUTS:]] * (
            len(self.paths) > 1
        )
        for child, many in self._children(place):
            block, linked = graph.branches[child].block, self._summary(child, graph)
            assert block is not None and block.indptr is not None
            linked = nn.functional.pad(linked, (0, 0, block.num_dst, 0))
            mean = propagation(block, "mean")
            found = [mean @ linked]
            if many:
                own = linked[:, : self._own_width(child)].contiguous()
                sizes, ends = block.indptr.diff(), block.indptr[1:].index_select(0, block.rows)
                rank = ends - 1 - torch.arange(len(ends), device=ends.device)
                found.append(mean.max(own))
                for count in (RECENT, 1):
                    weights = (rank < count) / sizes.clamp(max=count).index_select(0, block.rows)
                    found.append(mean.with_values(weights.to(own)) @ own)
            parts += [each.to(linked) for each in found]
        return torch.cat(parts, 1)


def _chosen(x: Tensor | SparseRows, columns: list[int]) -> Tensor:
    if isinstance(x, Tensor):
        return x.index_select(1, torch.tensor(columns, dtype=torch.long).to(x.device))
    # Every other feature goes to a spare column.
    places = x.cols.new_full((x.width,), len(columns), dtype=torch.long)
    places[columns] = torch.arange(len(columns), device=places.device)
    rows = x.values.new_zeros(len(x.indptr) - 1, len(columns) + 1)
    rows[torch.repeat_interleave(x.indptr.diff().long()), places[x.cols.long()]] = x.values
    return rows[:, :-1]

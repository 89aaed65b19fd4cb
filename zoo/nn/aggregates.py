"""A node's columns and summaries of its neighbours' columns, as one row of a table."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block
from datamodules.batching.sampler import Sampler
from datamodules.core.scaling import apply_scaling
from zoo.ops import Rows, propagation

#: Of more features than `OWN`, a node keeps those that say most about the target. Of more than
#: twice `SHARED`, its neighbours hear that many. Either way, `SHARED` directions of greatest
#: variance stand in for the rest.
OWN, SHARED = 512, 32


class Aggregates(nn.Module):
    """The first hop adds the degree, and the neighbours' mean and maximum. Others add a mean."""

    columns: Tensor
    directions: Tensor

    def __init__(self, num_features: int, hops: int) -> None:
        super().__init__()
        self.is_wide = num_features > 2 * SHARED
        kept = min(num_features, OWN)
        self.register_buffer("columns", torch.arange(kept))
        self.register_buffer("directions", torch.zeros(num_features, SHARED * self.is_wide))
        shared = min(num_features, 2 * SHARED)
        self.width = kept + SHARED * self.is_wide + (hops > 0) * shared + hops * (shared + 1)

    def fit(self, sampler: Sampler, rows: np.ndarray, residuals: np.ndarray) -> None:
        if self.is_wide:
            self.choose(apply_scaling(sampler.scaling, sampler.features[rows]), residuals)

    def choose(self, rows: np.ndarray | scipy.sparse.csr_array, residuals: np.ndarray) -> None:
        """Choose what stands for wide features, from the training nodes' rows."""
        from sklearn.utils.extmath import randomized_svd

        mean, square = rows.mean(axis=0), (rows * rows).mean(axis=0)
        spread = np.sqrt((square - mean**2).clip(1e-12))
        relevance = np.abs(rows.T @ (residuals - residuals.mean(0))).max(1) / spread
        # A measured column among words may matter in ways that no correlation shows.
        measured = (rows != 0).mean(axis=0) > 0.5
        order = np.lexsort((-relevance, ~measured))[: len(self.columns)]
        self.columns.copy_(torch.from_numpy(order))
        directions = randomized_svd(rows, SHARED, random_state=0)[2].T
        self.directions[:, : directions.shape[1]] = torch.from_numpy(directions)

    def begin(self, x: Rows) -> tuple[Tensor, Tensor]:
        """What neighbours hear, and the node's own part of the table."""
        if isinstance(x, Tensor):
            own = x.index_select(1, self.columns)
        else:
            assert x.values is not None
            # Every other feature goes to a spare column.
            places = self.columns.new_full((x.shape[1],), len(self.columns))
            places[self.columns] = torch.arange(len(self.columns), device=places.device)
            own = x.values.new_zeros(x.shape[0], len(self.columns) + 1)
            own[x.pattern.rows, places[x.pattern.cols.long()]] = x.values
            own = own[:, :-1]
        if not self.is_wide:
            return own.contiguous(), own
        rest = (x @ self.directions).to(own)
        return torch.cat([own[:, :SHARED], rest], 1), torch.cat([own, rest], 1)

    def step(self, hop: int, h: Tensor, table: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        mean = propagation(block, "mean")
        heard = (mean @ h).to(table)
        if hop > 0:
            return heard, torch.cat([table, heard], 1)
        assert block.degrees is not None
        degree = block.degrees[: block.num_dst, :1].log1p().to(table)
        heard = torch.cat([heard, degree], 1)
        return heard, torch.cat([table, mean.max(h).to(table), heard], 1)

"""The one way from rows to a batch, for every shape of data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.batching.batch import Needs, SparseRows, Subgraph, as_tensor
from datamodules.batching.common_neighbours import CommonNeighbours
from datamodules.core.graph import Features
from datamodules.core.scaling import apply_scaling
from datamodules.core.spec import Scaling
from datamodules.errors import UsageError

MAX_BATCH_ENTRIES = 2**31 - 1


class Seeds(NamedTuple):
    """Where a batch starts: these `rows` of a `table`, each as it stood at its time.

    `names` are numbers that seed what is drawn for each.
    """

    rows: np.ndarray
    table: int = 0
    times: np.ndarray | None = None
    names: np.ndarray | None = None


class Sampler(ABC):
    """Holds the rows' own features and their scaling. Safe to use from several threads.

    Attributes:
        visible: The rows that training may see, or `None` for all.
    """

    visible: np.ndarray | None = None

    def __init__(self, features: Features, scaling: Scaling) -> None:
        self.features, self.scaling = features, scaling

    @property
    def num_rows(self) -> int:
        return self.features.shape[0]

    @property
    def size(self) -> int:
        """About how much there is to compute for all rows."""
        return self.num_rows

    def seeds(self, rows: np.ndarray) -> Seeds:
        """Where the batch for these rows of the data set starts."""
        return Seeds(rows)

    @abstractmethod
    def sample(
        self,
        seeds: Seeds,
        needs: Needs,
        fanout: Sequence[int] | None = None,
        key: Sequence[int] = (),
        reused: bool = False,
    ) -> Subgraph:
        """What a model needs to compute the seeds' outputs.

        `fanout` limits the neighbours at each hop from them, and its last entry serves any
        further hops. Without it the result is exact. `key` seeds the draw.
        """

    @abstractmethod
    def chunks(self, rows: np.ndarray, needs: Needs, size: int) -> Iterator[slice]:
        """Stretches of `rows` whose batches hold about `size` nodes and edges each."""

    def only_copies(self, needs: Needs) -> bool:
        """Whether a batch is so quickly made that handing it over from a thread would cost more."""
        return False

    def whole(self, needs: Needs) -> Subgraph | None:
        """One batch of all visible rows that many steps can share, if there is such a thing."""
        return None

    def exact(self, rows: np.ndarray, needs: Needs, in_parts: bool) -> "Subgraph | Layerwise":
        """What gives these rows' outputs in evaluation."""
        return Layerwise(self, rows)

    def common_neighbours(self, pairs: np.ndarray) -> CommonNeighbours:
        raise NotImplementedError("Only one graph has pairs of nodes.")

    def without_links(self, links: np.ndarray) -> "Sampler":
        raise NotImplementedError("Only one graph has pairs of nodes.")

    def scaled(self, rows: np.ndarray) -> Features:
        features = self.features
        taken = features.take(rows, axis=0) if isinstance(features, np.ndarray) else features[rows]
        return scaled(taken, self.scaling)

    def rows(self, rows: np.ndarray, needs: Needs) -> Tensor | SparseRows:
        """The rows' scaled features."""
        return as_features(self.scaled(rows)) if needs.features else torch.empty(len(rows), 0)


class Layerwise:
    """Asks for some rows' exact outputs in bounded memory: by layers, or else by batches."""

    def __init__(self, sampler: Sampler, nodes: np.ndarray) -> None:
        self.sampler, self.nodes = sampler, nodes


def scaled(rows: Features, scaling: Scaling) -> Features:
    """In single precision, unless they came in double."""
    rows = rows if rows.dtype == np.float64 else rows.astype(np.float32, copy=False)
    return apply_scaling(scaling, rows)


def as_features(rows: Features) -> Tensor | SparseRows:
    if isinstance(rows, np.ndarray):
        return as_tensor(rows)
    cols = as_tensor(rows.indices.astype(np.int32, copy=False))
    return SparseRows(as_offsets(rows.indptr), cols, as_tensor(rows.data), rows.shape[1])


def as_offsets(indptr: np.ndarray) -> Tensor:
    if indptr[-1] > MAX_BATCH_ENTRIES:
        raise UsageError(
            f"One batch can hold {MAX_BATCH_ENTRIES:,} edges or non-zero features, and this one "
            f"has {indptr[-1]:,}. Sample with --data.fanout '[15,10]' --data.batch_size 1024."
        )
    return as_tensor(indptr.astype(np.int32, copy=False))


def stretches(cost: np.ndarray, size: int) -> Iterator[slice]:
    """Consecutive items whose `cost`, which is overwritten, adds up to about `size`."""
    total = np.cumsum(cost, out=cost)
    cuts = np.unique(np.searchsorted(total, np.arange(0, total[-1], size), side="right"))
    return map(slice, cuts.tolist(), [*cuts[1:].tolist(), len(cost)])

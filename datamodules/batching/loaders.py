"""Turns each step's items into this process's batch.

These are plain iterables and not DataLoaders, so Lightning adds no `DistributedSampler`, whose
padding would count some nodes twice. It would take an attribute called `sampler` for torch's.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import Trainer

from datamodules.batching.batch import Batch, Block, Needs, Subgraph, as_tensor
from datamodules.batching.common_neighbours import CommonNeighbours
from datamodules.batching.examples import Examples, Items
from datamodules.batching.sampler import Layerwise, Sampler

# Past this many nodes and edges, predicting for every node goes layer by layer.
_ONE_PASS_LIMIT = 2**20
# A step pushes the sampler's code out of the cache, so quick batches are made several in a row.
_IN_A_ROW = 16


class Share(NamedTuple):
    rank: int
    world_size: int

    def of(self, items: Items) -> tuple[Items, float]:
        """This process's items, and the scale of their summed loss.

        A process with no items gets the first one at scale 0, so it runs the same graph of
        operations as the others and adds nothing.
        """
        count = len(items.nodes)
        start, stop = (count * rank // self.world_size for rank in (self.rank, self.rank + 1))
        total = count if items.weight is None else float(items.weight.sum())
        scale = self.world_size / total if stop > start else 0.0
        mine = slice(start, stop) if stop > start else slice(0, 1)
        weight = None if items.weight is None else items.weight[mine]
        return Items(items.nodes[mine], items.target[mine], weight), scale


def _common(sampler: Sampler, items: Items, needs: Needs) -> CommonNeighbours | None:
    """From the edges that pass messages, so a link that is hidden there is hidden here too."""
    wanted = needs.common_neighbours and items.nodes.ndim == 2
    return sampler.common_neighbours(items.nodes) if wanted else None


def _distinct(
    nodes: np.ndarray, common: CommonNeighbours | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The nodes to compute, and each item's rows among them."""
    if nodes.ndim == 1:
        return nodes, None
    if common is not None:
        distinct = np.union1d(nodes, common.nodes)
        return distinct, np.searchsorted(distinct, nodes)
    distinct, index = np.unique(nodes, return_inverse=True)
    return distinct, index.reshape(nodes.shape)


def _batch(
    graph: Subgraph | Layerwise,
    index: np.ndarray | None,
    items: Items,
    scale: float,
    common: Block | None,
) -> Batch:
    batch = Batch(
        graph,
        None if index is None else as_tensor(index.astype(np.int64, copy=False)),
        as_tensor(items.target),
        None if items.weight is None else as_tensor(items.weight),
        scale,
    )
    batch.common = common
    return batch


class TrainingLoader:
    """A batch depends only on the seed, the epoch and the step, so resuming needs no state."""

    def __init__(
        self,
        sampler: Sampler,
        examples: Examples,
        needs: Needs,
        fanout: list[int] | None,
        share: Share,
        seed: int,
        trainer: Trainer | None = None,
    ) -> None:
        self._sampler, self.examples, self.needs, self.fanout = sampler, examples, needs, fanout
        self.share, self.seed, self.trainer = share, seed, trainer
        self._steps = examples.num_steps()
        self._passes = 0
        self._can_pin = True

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Batch]:
        if self.trainer is None:
            epoch, first = self._passes, 0
            self._passes += 1
        else:
            model: Any = self.trainer.lightning_module
            epoch, first = model.current_epoch, model.steps_done()
        if self.examples.constant and self.fanout is None:
            yield from [self._constant] * (self._steps - first)
        elif first < self._steps:
            batch = self._ready(epoch, first)
            if self._sampler.only_copies(self.needs):
                yield batch
                for start in range(first + 1, self._steps, _IN_A_ROW):
                    steps = range(start, min(start + _IN_A_ROW, self._steps))
                    yield from [self._ready(epoch, step) for step in steps]
                return
            with ThreadPoolExecutor(1, "zoo-sampler") as ahead:
                for step in range(first + 1, self._steps):
                    coming = ahead.submit(self._ready, epoch, step)
                    yield batch
                    batch = coming.result()
            yield batch

    def _ready(self, epoch: int, step: int) -> Batch:
        """The batch, in memory from which its device copies fastest."""
        batch = self.batch(epoch, step)
        device = None if self.trainer is None else self.trainer.strategy.root_device
        if device is not None and device.type == "cuda" and self._can_pin:
            # A new thread starts on the first GPU, where pinning would open a context of its own.
            torch.cuda.set_device(device)
            try:
                batch.pin()
            except RuntimeError:  # Some systems, such as WSL, allow little pinned memory.
                self._can_pin = False
        return batch

    @cached_property
    def _constant(self) -> Batch:
        return self.batch(0, 0)

    def batch(self, epoch: int, step: int) -> Batch:
        sampler, needs = self.examples.seen_in(step, self._sampler), self.needs
        everyone = self.examples.training(self.seed, epoch, step)
        items, scale = self.share.of(everyone)
        if needs.common_neighbours and not needs.activity:
            links = everyone.nodes[everyone.target > 0]
            sampler = sampler.without_links(links)
        common = _common(sampler, items, needs)
        if self._prefers_whole(everyone) and (whole := sampler.whole(needs)):
            visible = sampler.visible
            rows = items.nodes if visible is None else np.searchsorted(visible, items.nodes)
            return _batch(whole, rows, items, scale, common and common.block(whole.nodes.numpy()))
        nodes, index = _distinct(items.nodes, common)
        key = (self.seed, epoch, step)
        if needs.unscored_nodes:
            index = np.arange(len(nodes)) if index is None else index
            nodes = np.concatenate([nodes, self._others(nodes, key)])
        reused = self.examples.constant and self.fanout is None
        graph = sampler.sample(sampler.seeds(nodes), needs, self.fanout, key, reused)
        return _batch(graph, index, items, scale, common and common.block(nodes))

    def _prefers_whole(self, items: Items) -> bool:
        if self.fanout is not None or not self.needs.prunable:
            return self.fanout is None
        many = items.nodes.size >= self.examples.whole_graph_share * self._sampler.num_rows
        return many and not self.examples.constant

    def _others(self, nodes: np.ndarray, key: tuple[int, ...]) -> np.ndarray:
        """About as many random further nodes as there are `nodes`."""
        visible = self._sampler.visible
        pool = self._sampler.num_rows if visible is None else visible
        drawn = np.random.default_rng([*key, self.share.rank]).choice(pool, len(nodes))
        return np.setdiff1d(drawn, nodes)


class EvaluationLoader:
    """One exact batch, built once."""

    def __init__(
        self, sampler: Sampler, items: Items, needs: Needs, layerwise: bool, share: Share
    ) -> None:
        self._sampler, self.items, self.needs = sampler, items, needs
        self.layerwise, self.share = layerwise, share

    @classmethod
    def of_all_nodes(
        cls, sampler: Sampler, needs: Needs, layerwise: bool, share: Share
    ) -> "EvaluationLoader":
        large = sampler.size > _ONE_PASS_LIMIT
        items = Items(np.arange(sampler.num_rows), np.zeros(0, dtype=np.float32))
        return cls(sampler, items, needs, layerwise or large, share)

    def __len__(self) -> int:
        return min(1, len(self.items.nodes))

    def __iter__(self) -> Iterator[Batch]:
        if len(self):
            yield self.batch

    @cached_property
    def batch(self) -> Batch:
        items, scale = self.share.of(self.items)
        common = _common(self._sampler, items, self.needs)
        nodes, index = _distinct(items.nodes, common)
        block = common and common.block(nodes)
        graph = self._sampler.exact(nodes, self.needs, self.layerwise)
        return _batch(graph, index, items, scale, block)

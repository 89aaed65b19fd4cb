"""The part of a graph that some nodes' outputs depend on, run with columns or links changed."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.batching.batch import Batch, Block, Subgraph, as_tensor
from datamodules.batching.sampler import Seeds
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Features
from datamodules.errors import UsageError
from datamodules.network.sampler import NetworkSampler
from zoo.module import GraphModule
from zoo.nn import Encoder
from zoo.nn.mixture import Mixture
from zoo.training.memory import widest

# Work is estimated and never timed, so that an explanation is the same on every machine.
# A core does about 3e9 units a second.
_EASY_WORK, _MAX_WORK, _BUDGET = 5e8, 1e10, 1e10
_MAX_TRIES = 600
_FANOUTS = (32, 8, 2)


class _Plan(NamedTuple):
    nodes: np.ndarray
    fanout: list[int] | None
    work: float


class Field:
    """The receptive field of `nodes`. It is exact unless that would take too long.

    Attributes:
        nodes: The nodes whose outputs are computed. Of too many, the first quarter.
        fanout: How many neighbours of each node beyond the first hop are read, or `None` for all.
        tries: How many runs of the model fit into a few seconds.
        inputs: Every node that the outputs depend on.
        features: Their unscaled features.
        outputs: The raw outputs, with nothing changed.
    """

    def __init__(self, model: GraphModule, sampler: NetworkSampler, nodes: np.ndarray) -> None:
        self.model, self.sampler, self.needs = model, sampler, model.encoder.needs
        self.nodes, fanout, self._work = _plan(model.encoder, sampler, nodes)
        self.fanout = fanout and fanout[-1]
        self.tries = int(min(_MAX_TRIES, _BUDGET / self._work))
        whole = self.needs.whole_graph
        graph = sampler.sample(
            Seeds(np.arange(sampler.num_rows) if whole else self.nodes), self.needs, fanout
        )
        self._graph = graph.to(model.device, model.dtype)
        self._rows = as_tensor(self.nodes) if whole else torch.arange(len(self.nodes))
        self.inputs = graph.nodes.numpy()
        self.features = sampler.features[self.inputs]
        self.outputs = self._run(sampler, self._graph.blocks)

    def with_features(self, features: Features) -> Tensor:
        """The outputs if the `inputs` had these unscaled features."""
        given: Any = _Given(features)
        sampler = NetworkSampler(self.sampler.adjacency, given, self.sampler.scaling)
        return self._run(sampler, self._graph.blocks)

    def neighbours(self) -> np.ndarray:
        """The other nodes that the first node hears from, if the model reads its links at all."""
        needs, node, adjacency = self.needs, self.nodes[0], self.sampler.adjacency
        sides = [adjacency, adjacency.reverse] if needs.both_directions else [adjacency]
        heard = np.concatenate([s.cols[s.indptr[node] : s.indptr[node + 1]] for s in sides])
        return np.setdiff1d(heard, node) if needs.hops or needs.adjacency_rows else heard[:0]

    @property
    def cuts(self) -> int:
        """As `tries`, for `without_links`, which also has to count degrees again."""
        counting = 40 * (self.sampler.num_rows + len(self._nearby.cols))
        return int(min(_MAX_TRIES, _BUDGET / (self._work + counting)))

    def without_links(self, others: np.ndarray) -> Tensor:
        """The outputs if the first node had no edge to or from these nodes."""
        places, ends = self._own_edges
        keep = np.ones(len(self._nearby.cols), dtype=bool)
        keep[places[np.isin(ends, others)]] = False
        adjacency = self._nearby.keeping(keep)
        if self.needs.activity and (events := self.sampler.adjacency.events):
            between = (events.edges == self.nodes[0]) & np.isin(events.edges[::-1], others)
            adjacency.events = events.keeping(~between.any(axis=0))
        # The blocks are cut and not drawn again, so that a sample of neighbours stays the same.
        gone, own = as_tensor(np.isin(self.inputs, others)), int(self._rows[0])
        degrees = as_tensor(adjacency.degrees[self.inputs])
        cut = {block: _cut(block, own, gone, degrees) for block in set(self._graph.blocks)}
        blocks = [cut[block] for block in self._graph.blocks]
        return self._run(self.sampler.with_adjacency(adjacency), blocks)

    @cached_property
    def _nearby(self) -> Adjacency:
        """The edges that touch an input, which are all that its degrees depend on."""
        adjacency = self.sampler.adjacency
        inside = np.zeros(adjacency.num_nodes, dtype=bool)
        inside[self.inputs] = True
        return adjacency.keeping(inside[adjacency.cols] | inside.repeat(np.diff(adjacency.indptr)))

    @cached_property
    def _own_edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the first node's edges stand in `_nearby`, and their other ends."""
        node, (sources, destinations) = self.nodes[0], self._nearby.edges()
        places = np.flatnonzero((sources == node) | (destinations == node))
        return places, np.where(sources[places] == node, destinations[places], sources[places])

    def _run(self, sampler: NetworkSampler, blocks: list[Block]) -> Tensor:
        model = self.model
        x = sampler.rows(self.inputs, self.needs).to(model.device, model.dtype)
        with torch.no_grad():
            output = model(Batch(Subgraph(self._graph.nodes, x, blocks), None, torch.empty(0)))
        return output[self._rows].double()


class _Given:
    """Stands in for a whole feature matrix, of which only the field's rows are asked for."""

    def __init__(self, rows: Features) -> None:
        self.rows = rows

    def __getitem__(self, nodes: np.ndarray) -> Features:
        return self.rows


def _cut(block: Block, own: int, gone: Tensor, degrees: Tensor) -> Block:
    rows, cols = block.rows, block.cols
    cut = block.keeping(~((rows == own) & gone[cols] | (cols == own) & gone[rows]))
    cut.degrees = None if block.degrees is None else degrees[: block.num_src]
    cut.reverse = block.reverse and _cut(block.reverse, own, gone, degrees[:, [1, 0, 2]])
    cut.listed = block.listed and _cut(block.listed, own, gone, degrees)
    return cut


def _plan(encoder: Encoder, sampler: NetworkSampler, nodes: np.ndarray) -> _Plan:
    """The most faithful way that is quick, or nearly as quick as any."""
    few = nodes[: max(32, len(nodes) // 4)]
    ways: list[tuple[np.ndarray, list[int] | None]] = [(nodes, None), (few, None)]
    if not encoder.needs.whole_graph:
        ways += [(few, [-1 if len(nodes) == 1 else size, size]) for size in _FANOUTS]
    plans = []
    for way in ways:
        plans.append(_Plan(*way, _work(encoder, sampler, *way)))
        if plans[-1].work <= _EASY_WORK:
            break
    least = min(plan.work for plan in plans)
    if least > _MAX_WORK:
        why = encoder.why_whole or "it reaches too many nodes, even in a sample of neighbours"
        raise UsageError(
            f"Explaining this model on this graph would take many minutes: {why}. "
            "Explain a smaller graph, or a narrower model with fewer layers."
        )
    return next(plan for plan in plans if plan.work <= max(_EASY_WORK, 2 * least))


def _work(
    encoder: Encoder, sampler: NetworkSampler, nodes: np.ndarray, fanout: list[int] | None
) -> float:
    """A rough count of the operations in one run."""
    if isinstance(encoder, Mixture):
        members: Any = zip(encoder.members, encoder.weights, strict=True)
        return 1 + sum(_work(each, sampler, nodes, fanout) for each, weight in members if weight)
    needs, features, width = encoder.needs, sampler.features, widest(encoder)
    start = np.arange(sampler.num_rows) if needs.whole_graph else nodes
    levels = sampler.levels(start, needs, needs.hops)[::-1]
    degrees, count, work = np.diff(sampler.adjacency.indptr), len(start), 0.0
    for hop in range(needs.hops):
        edges = int(degrees[levels[hop]].sum())
        if fanout and (size := fanout[min(hop, 1)]) > 0:
            edges = min(edges, count * size)
        edges *= 1 + needs.both_directions
        count = min(len(levels[hop + 1]), count + edges)
        # Foreign layers gather a vector for each edge, where the zoo's multiply in place.
        work += 3e5 + edges * (20 + width * (4 if encoder.foreign else 0.5)) + count * width**2 / 8
    dense = isinstance(features, np.ndarray) or encoder.foreign
    per_node = features.shape[1] if dense else 4 * features.size / features.shape[0]
    work += needs.features * count * per_node * (20 + width / 8)
    trees = len(getattr(encoder, "groves", ())) * encoder.out_width
    return 1e6 + work + trees * (1e5 + 500 * len(nodes))

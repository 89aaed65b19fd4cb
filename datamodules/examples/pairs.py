"""The embedding task's examples: pairs of similar nodes, and random pairs to contrast them with."""

import copy
from abc import abstractmethod
from functools import cached_property
from pkgutil import resolve_name

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.batching.examples import Examples, Items
from datamodules.batching.sampler import Sampler
from datamodules.batching.walks import END, Walker
from datamodules.core.adjacency import Adjacency
from datamodules.core.wants import LINKS, PAIRS
from datamodules.errors import UsageError
from datamodules.network.sampler import NetworkSampler

#: Positive pairs in a step at most, unless `batch_size` asks for more.
STEP_PAIRS = 2**17
#: Pairs in a step, negatives included, past which it is refused.
MAX_STEP_PAIRS = 2**26
_EVALUATION_PAIRS = 2**14
_KHOP_PARTNERS = 10


def contrast(positive: np.ndarray, negative: np.ndarray, weight: np.ndarray | None = None) -> Items:
    """Pairs with target 1, then pairs with target 0."""
    target = np.repeat(np.array([1, 0], np.float32), [len(positive), len(negative)])
    return Items(np.concatenate([positive, negative], dtype=np.int64), target, weight)


def walk_bias(data: GraphDataModule) -> tuple[float, float]:
    """`p` and `q`: the model's if walks define it, or else the data module's."""
    return (data.needs and data.needs.walks) or (data.p or 1.0, data.q or 1.0)


def check_unbiased(data: GraphDataModule, kind: str) -> None:
    if walk_bias(data) != (1, 1):
        raise UsageError(f"p and q bias walks, so they need --data.pairs walk, not {kind}.")


class NodePairs(Examples):
    """Divides an epoch's units (walks, edges or start nodes) into shuffled steps."""

    #: How often an epoch takes each unit, how many positive pairs one gives at most, and how
    #: many units make a step by default when neighbours are sampled.
    rounds, pairs_per_unit, sampled_batch_size = 1, 1, 1024
    #: The same without sampling, if not as many as give `STEP_PAIRS`.
    unsampled_batch_size: int | None = None
    #: The link task's examples, for an embedding that is scored on them.
    hidden: Examples | None = None

    def __init__(self, data: GraphDataModule) -> None:
        self.data, self.visible = data, data.visible_nodes
        self.adjacency = data.adjacency
        #: The nodes that random pairs are made of, or `None` for all.
        self.pool = self.visible
        self.num_nodes = self.adjacency.num_nodes
        if self.visible is not None and len(self.visible) == self.num_nodes:
            raise UsageError(
                "--data.inductive hides the validation and test nodes, but this graph has none. "
                "Give it a target or a split column, or leave the option out."
            )
        if data.wants.family == PAIRS.family and data.spec.hide_links:
            # No seed moves them, so a trained model is never scored on links that it saw.
            links = copy.copy(data)
            vars(links).update(wants=LINKS, split="random", split_seed=0, split_index=0)
            links.val_size = links.test_size = 0.05
            self.hidden = resolve_name(LINKS.examples)(links)
            self.adjacency = self.hidden.adjacency
        self._shuffled: tuple[tuple[int, int], np.ndarray] | None = None

    @property
    @abstractmethod
    def num_units(self) -> int:
        """How many different units there are."""

    @abstractmethod
    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Items:
        """The pairs that these units give."""

    def without_held_out(self, sampler: Sampler) -> Sampler:
        assert isinstance(sampler, NetworkSampler)
        return sampler.with_adjacency(self.adjacency)

    @cached_property
    def batch_size(self) -> int:
        data = self.data
        unsampled = self.unsampled_batch_size or STEP_PAIRS // self.pairs_per_unit
        default = self.sampled_batch_size if data.fanout else unsampled
        size = max(1, min(data.batch_size or default, self.num_units * self.rounds))
        if (pairs := size * self.pairs_per_unit * (1 + data.negatives)) > MAX_STEP_PAIRS:
            raise UsageError(
                f"A step would score {pairs:,} pairs, and the limit is {MAX_STEP_PAIRS:,}. "
                "Lower --data.batch_size, --data.negatives or --data.walk_length."
            )
        return size

    def num_steps(self) -> int:
        return -(-self.num_units * self.rounds // self.batch_size)

    def training(self, seed: int, epoch: int, step: int) -> Items:
        shuffled = self._shuffled
        if shuffled is None or shuffled[0] != (seed, epoch):
            order = np.random.default_rng([seed, epoch]).permutation(self.num_units)
            shuffled = self._shuffled = (seed, epoch), order
        # Equal steps, since a tiny last one would take a noisy step just before validation.
        total, steps = self.num_units * self.rounds, self.num_steps()
        positions = np.arange(total * step // steps, total * (step + 1) // steps)
        rng = np.random.default_rng([seed, epoch, step + 1])
        return self.draw(shuffled[1][positions % self.num_units], rng)

    def evaluation_rng(self, stage: str) -> np.random.Generator:
        # The fourth number keeps these streams apart from every training step's.
        return np.random.default_rng([self.data.split_seed, 0, 0, 1 + (stage == "test")])

    def random_nodes(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniform draws from the nodes that training may see."""
        return rng.choice(self.num_nodes if self.pool is None else self.pool, count)

    def sees(self, sources: np.ndarray, destinations: np.ndarray) -> np.ndarray:
        """Whether training may see both ends of each edge."""
        shown = np.full(self.num_nodes, self.visible is None)
        if self.visible is not None:
            shown[self.visible] = True
        return shown[sources] & shown[destinations]


class SimilarPairs(NodePairs):
    """Nodes near each other on a walk, joined by an edge, or within k hops. Reads no label."""

    def __init__(self, data: GraphDataModule, adjacency: Adjacency | None = None) -> None:
        super().__init__(data)
        self.adjacency = adjacency or self.adjacency
        self.kind = data.pairs or "walk"
        if self.kind == "walk":
            self.window = min(data.window, data.walk_length - 1)
            self.pairs_per_unit = self.window * (2 * data.walk_length - self.window - 1) // 2
            self.rounds = data.walks_per_node
            self.sampled_batch_size = 2048 // data.walk_length
        else:
            check_unbiased(data, self.kind)
        if self.kind == "khop":
            self.pairs_per_unit = _KHOP_PARTNERS
            self.sampled_batch_size = 2048 // _KHOP_PARTNERS

    @cached_property
    def successors(self) -> Adjacency:
        """Row `v` lists where a walk may go from `v`: the way that messages travel."""
        undirected = self.data.direction == "undirected"
        graph = self.adjacency if undirected else self.adjacency.reverse
        ends = graph.edges()
        keep = (ends[0] != ends[1]) & self.sees(*ends)
        if graph.weight is not None:
            keep &= graph.weight > 0
        if not keep.any():
            raise UsageError(
                "No edge joins two nodes that training may see, so no pair of nodes is similar. "
                "The embedding task needs edges."
            )
        return graph if keep.all() else graph.keeping(keep)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.successors.indptr))

    @cached_property
    def walker(self) -> Walker:
        return Walker(self.successors)

    @property
    def num_units(self) -> int:
        return len(self.successors.cols if self.kind == "adjacency" else self.starts)

    def evaluation(self, stage: str) -> Items:
        rng = self.evaluation_rng(stage)
        count = max(1, _EVALUATION_PAIRS // self.pairs_per_unit)
        return self.draw(rng.integers(self.num_units, size=count), rng)

    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Items:
        data, weight = self.data, None
        if self.kind == "adjacency":
            graph = self.successors
            left, right = np.searchsorted(graph.indptr, units, "right") - 1, graph.cols[units]
            if graph.weight is not None:
                weight = np.tile(graph.weight[units], 1 + data.negatives)
            touched = len(units)
        elif self.kind == "khop":
            starts = self.starts[units]
            left = np.repeat(starts, _KHOP_PARTNERS)
            right = self.walker.within(starts, data.hops, _KHOP_PARTNERS, rng).ravel()
            touched = len(right)
        else:
            starts = self.starts[units]
            walks = self.walker.walks(starts, data.walk_length, rng, *walk_bias(data))
            gaps = range(1, self.window + 1)
            left = np.concatenate([walks[:, :-gap] for gap in gaps], axis=1).ravel()
            right = np.concatenate([walks[:, gap:] for gap in gaps], axis=1).ravel()
            touched = walks.size
        real = (right != END) & (left != right)
        left, right = left[real], right[real]
        # Negatives come from a pool, so that a step encodes about as many nodes for them as for
        # the similar pairs, however many pairs the same nodes make.
        others = self.random_nodes(touched * data.negatives, rng)
        anchors = np.tile(left, data.negatives)
        if len(others) != len(anchors):
            others = rng.choice(others, len(anchors))
        return contrast(np.stack([left, right], 1), np.stack([anchors, others], 1), weight)

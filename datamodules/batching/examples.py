"""What a task scores in each step: labelled nodes here, node pairs in `pairs`."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from datamodules.core.adjacency import Adjacency
from datamodules.core.scaling import FAR_FROM_ZERO
from datamodules.core.spec import GraphSpec
from datamodules.core.target_kinds import TargetKind, known
from datamodules.errors import UsageError

if TYPE_CHECKING:
    from datamodules.base import GraphDataModule


class Items(NamedTuple):
    """The terms of one loss. Processes divide them along the first axis.

    Attributes:
        nodes: Node numbers: shape (items,) without repeats, or (items, k) for pairs and groups.
    """

    nodes: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None = None


class Examples(ABC):
    """Built once per process, after the data module has its `graph`, `parts` and `adjacency`.

    Attributes:
        adjacency: The edges that pass messages in training and evaluation. Held-out edges are not
            among them. Prediction uses the data module's whole adjacency.
        constant: Whether every training step scores the same items.
    """

    constant = False

    def __init__(self, data: "GraphDataModule") -> None:
        self.data = data
        self.adjacency: Adjacency = data.adjacency

    @abstractmethod
    def num_steps(self) -> int:
        """Training steps in an epoch."""

    @abstractmethod
    def training(self, seed: int, epoch: int, step: int) -> Items:
        """A whole step's items. They depend on the arguments alone, so all processes agree."""

    @abstractmethod
    def evaluation(self, stage: str) -> Items:
        """The fixed items of `val` or `test`."""


class LabelledNodes(Examples):
    """Classification and regression."""

    def __init__(self, data: "GraphDataModule") -> None:
        super().__init__(data)
        self.batch_size = data.batch_size or (1024 if data.fanout else None)
        self.constant = self.batch_size is None
        self._shuffled: tuple[tuple[int, int], np.ndarray] | None = None

    def num_steps(self) -> int:
        count = len(self._labelled("train"))
        if count == 0:
            raise UsageError("No training node has a target, so there is nothing to learn from.")
        return 1 if self.batch_size is None else -(-count // self.batch_size)

    def training(self, seed: int, epoch: int, step: int) -> Items:
        if self.batch_size is None:
            nodes = self._labelled("train")
        else:
            if self._shuffled is None or self._shuffled[0] != (seed, epoch):
                rng = np.random.default_rng([seed, epoch])
                self._shuffled = (seed, epoch), rng.permutation(self._labelled("train"))
            nodes = self._shuffled[1][step * self.batch_size : (step + 1) * self.batch_size]
        return self._items(nodes)

    def evaluation(self, stage: str) -> Items:
        return self._items(self._labelled(stage))

    def _labelled(self, stage: str) -> np.ndarray:
        data = self.data
        graph, spec, nodes = data.graph, data.spec, getattr(data.parts, stage)
        nodes = nodes[graph.labelled[nodes]]
        if len(nodes) and graph.target is not None and not _fits(graph.target[nodes], spec):
            learnt = f"{spec.num_classes} classes" if spec.class_names else "a regression"
            learnt = f"{len(spec.targets)} targets ({spec.task})" if spec.targets else learnt
            raise UsageError(f"The model learnt {learnt}, and this graph's target does not fit.")
        return nodes

    @cached_property
    def _target_type(self) -> type:
        graph = self.data.graph
        if graph.target is None or graph.kind is None or graph.kind.discrete:
            return np.int64
        columns = (column[known(column)] for column in np.atleast_2d(graph.target.T))
        far = (abs(c.mean()) > FAR_FROM_ZERO * c.std() for c in columns if len(c))
        return np.float64 if graph.target.dtype == np.float64 and any(far) else np.float32

    def _items(self, nodes: np.ndarray) -> Items:
        graph, weights = self.data.graph, self.data.weight_of_class
        if graph.target is None or graph.kind is None:
            return Items(nodes, np.zeros(0, dtype=np.float32))
        target = graph.target[nodes].astype(self._target_type)
        if graph.kind.several:
            return Items(nodes, target, known(target).sum(1, dtype=np.float32))
        return Items(nodes, target, None if weights is None else weights[target])


def _fits(target: np.ndarray, spec: GraphSpec) -> bool:
    classes = spec.targets[0].get("classes") if spec.targets else spec.class_names
    return (
        TargetKind.of(target) is TargetKind.having(bool(classes), bool(spec.targets))
        and (not spec.targets or target.shape[1] == len(spec.targets))
        and (not classes or target.max() < len(classes))
    )

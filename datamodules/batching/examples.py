"""What a task scores in each step."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from datamodules.batching.sampler import Sampler
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Split


class Items(NamedTuple):
    """The terms of one loss. Processes divide them along the first axis.

    Attributes:
        nodes: Node numbers: shape (items,) without repeats, or (items, k) for pairs and groups.
        target: If some amounts are bounds, it has a last axis of two: the amount, and its side.
    """

    nodes: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None = None


class Examples(ABC):
    """Built from a data module, once per process. The kinds are in `datamodules.examples`.

    Attributes:
        adjacency: Of pairs of nodes: the edges that pass messages, without any held out.
        constant: Whether every training step scores the same items.
        whole_graph_share: A step that scores this share of the nodes reuses the whole graph
            instead of cutting a new one.
    """

    constant = False
    whole_graph_share = 0.05
    adjacency: Adjacency

    def without_held_out(self, sampler: Sampler) -> Sampler:
        """What passes messages in training and evaluation. Prediction uses all of `sampler`."""
        return sampler

    def seen_in(self, step: int, sampler: Sampler) -> Sampler:
        """What passes messages in this step of an epoch, of all that training may see."""
        return sampler

    def split(self, rows: Split) -> Split:
        """What is trained, validated and tested on: these rows, or else links."""
        return rows

    @abstractmethod
    def num_steps(self) -> int:
        """Training steps in an epoch."""

    @abstractmethod
    def training(self, seed: int, epoch: int, step: int) -> Items:
        """A whole step's items. They depend on the arguments alone, so all processes agree."""

    @abstractmethod
    def evaluation(self, stage: str) -> Items:
        """The fixed items of `val` or `test`."""

"""What lies around the rows to predict. Others ask a structure, and never ask what it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from datamodules.batching.sampler import Sampler
from datamodules.core import identities
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Features
from datamodules.core.rows import Rows
from datamodules.core.scaling import fit_scaling
from datamodules.core.spec import GraphSpec, ShapeName
from datamodules.core.target import Target
from datamodules.errors import UsageError


class Training(NamedTuple):
    """What the inputs are fitted on, and how.

    Attributes:
        rows: The training rows.
        visible: The rows that training may see, or `None` for all.
        edges: Gives the numbers of the edges that training sees.
        scaling: The method.
    """

    rows: np.ndarray
    visible: np.ndarray | None
    edges: Callable[[], np.ndarray]
    scaling: str


class Structure(ABC):
    """A `Network`, a `Relational` or a `Collection`.

    Attributes:
        title: What messages call data of this shape.
        noun: What a row is called in the tables of results.
        unit: What rows are counted as.
        options: The data options that it honours. Any other is refused, and so is a new one until
            it is named here.
        why_no_pairs: Why it has no pairs of nodes to learn from, if it has none.
        batch_size: The default of that option, where a step cannot take all rows.
    """

    shape: ClassVar[ShapeName]
    title: ClassVar[str]
    noun: ClassVar[str] = "node"
    unit: ClassVar[str] = "node"
    options: ClassVar[frozenset[str]] = frozenset(
        {"task", "scaling", "batch_size", "adapt", "accept_drift", "all_new", "allow_unused"}
        | {"split", "split_index", "split_seed", "val_size", "test_size", "folds"}
        | {"class_weights", "log_target", "scale_target", "positive"}
    )
    why_no_pairs: ClassVar[str] = ""
    batch_size: ClassVar[int | None] = None

    @abstractmethod
    def sampler(self, rows: Rows, spec: GraphSpec) -> Sampler:
        """Cuts batches for a model of this spec."""

    @abstractmethod
    def inputs(self) -> Iterator[Features | None]:
        """Every array that a model can read of it, for the digest."""

    @abstractmethod
    def checksum(self, rows: Rows) -> str:
        """Identifies the links alone. Stored runs hold it, so it must not change."""

    def identities(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Two hashes for each row without an id. Either tells it again in other data.

        Here they are of its number, and of its features if no other row has the same.
        """
        numbers = identities.of_numbers(np.arange(len(rows)))
        content = identities.of_features(rows.features)
        _, which, counts = np.unique(content, return_inverse=True, return_counts=True)
        return numbers, np.where(counts[which] == 1, content, numbers)

    def for_training(self, sampler: Sampler, visible: np.ndarray | None) -> Sampler:
        """A sampler that shows no more than training may see."""
        return sampler

    def fit(self, spec: GraphSpec, rows: Rows, training: Training) -> GraphSpec:
        """`spec`, with the inputs described and their scaling fitted."""
        return replace(spec, scaling=fit_scaling(training.scaling, rows.features, training.rows))

    def check_fits(self, fitted: GraphSpec, rows: Rows) -> None:
        """Refuse inputs that a trained model of this shape cannot read."""
        check_width(fitted, rows.features)

    def check_classes(self, classes: np.ndarray, train: np.ndarray) -> None:
        """Refuse links that give the training rows' classes away."""
        return

    def in_order(self, rows: np.ndarray) -> np.ndarray:
        """These sorted rows, in an order that does not depend on that of the user's file."""
        return rows

    def fanout(self, given: list[int] | None) -> list[int] | None:
        """The fan-out that batches are cut with."""
        return given

    def held_out(self) -> np.ndarray | None:
        """The rows marked for validation or test, where the split lacks the unlabelled ones."""
        return None

    def weights(self) -> np.ndarray | None:
        """The edges' weights, if they have any."""
        return None

    @property
    def num_edge_features(self) -> int:
        return 0

    @property
    def relation_names(self) -> list[str]:
        """Empty unless the edges have types."""
        return []

    def links(self, rows: Rows) -> Adjacency:
        """The edges that join one row to another."""
        return Adjacency.without_edges(len(rows))

    def pair_columns(self, first: pa.Array, second: pa.Array) -> dict[str, pa.Array]:
        """The columns that say which pair a result is about, from the ids of its ends."""
        return {"source": first, "target": second}

    def examples(self, rows: Rows) -> pa.Table | None:
        """The id, label and split of every example, if those are not the labelled rows."""
        return None

    def facts(self, target: Target | None, scaling: str) -> list[tuple[str, str]]:
        """What `zoo info` says of it beside the reader's notes, each with a label."""
        return []

    def notes(self) -> list[str]:
        """What follows the notes of a reader that has made any."""
        return []

    def worded(self, sentence: str) -> str:
        """A sentence about rows as nodes, with the right word for these."""
        return sentence


def check_width(fitted: GraphSpec, features: Features) -> None:
    if (width := features.shape[1]) != fitted.num_features:
        raise UsageError(
            f"The model was trained on {fitted.num_features} features, but this graph has {width}."
        )

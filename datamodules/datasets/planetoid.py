"""The citation graphs of Yang, Cohen and Salakhutdinov (2016), after Sen et al. (2008)."""

import io
import pickle
from typing import Any

import numpy as np
import scipy.sparse

from datamodules.base import GraphDataModule
from datamodules.core.graph import Graph, Split
from datamodules.core.splits import random_split
from datamodules.datasets.fixed_splits import (
    check_split_options,
    geom_gcn_split,
    geom_gcn_split_file,
)
from datamodules.errors import check_choice, check_range
from datamodules.storage.download import fetch, verified_bytes

_PARTS = ("allx", "tx", "y", "ally", "ty", "graph", "test.index")
_VAL_NODES, _TEST_NODES = 500, 1000
# The files only number the classes.
_CORA_TOPICS = (
    "Theory",
    "Reinforcement Learning",
    "Genetic Algorithms",
    "Neural Networks",
    "Probabilistic Methods",
    "Case Based",
    "Rule Learning",
)


class Planetoid(GraphDataModule):
    """Papers with bag-of-words features, joined by citations and classed by topic.

    Args:
        name: Cora, CiteSeer or PubMed.
        train_per_class: Training nodes of each class in a random split. With null, every node
            outside validation and test.
    """

    splits = ("public", "full", "random", "geom-gcn")
    name: str
    adapts_by_default = False

    def __init__(self, name: str = "Cora", train_per_class: int | None = 20, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.name = check_choice("--data.name", name, ("Cora", "CiteSeer", "PubMed"))
        self.train_per_class = train_per_class
        check_range("--data.train_per_class", train_per_class, at_least=1)
        check_split_options(self, numbered=self.split == "geom-gcn")

    def default(self, option: str) -> Any:
        own: dict[str, Any] = {"scaling": "l2" if self.wants.links else "row"}
        if not self.wants.links:
            own |= {"val_size": _VAL_NODES, "test_size": _TEST_NODES}
        return own[option] if option in own else super().default(option)

    def download(self) -> None:
        fetch(map(self._file, _PARTS))
        if self.split == "geom-gcn":
            fetch([geom_gcn_split_file(self.name, self.split_index)])

    def read(self) -> Graph:
        known, test = self._unpickle("allx"), self._unpickle("tx")
        test_nodes = np.array(verified_bytes(self._file("test.index")).split(), dtype=np.int64)
        # The node of each stored row. Fifteen of CiteSeer's nodes have none, and as in PyG
        # they get no features and class 0.
        nodes = np.concatenate([np.arange(known.shape[0]), test_nodes])
        num_nodes = int(nodes.max()) + 1
        rows = scipy.sparse.vstack([known, test]).tocoo()
        features = scipy.sparse.csr_array(
            (rows.data, (nodes[rows.row].astype(np.int32), rows.col)),
            shape=(num_nodes, rows.shape[1]),
            dtype=np.float32,
        )
        classes = np.zeros(num_nodes, dtype=np.int64)
        classes[nodes] = np.vstack([self._unpickle("ally"), self._unpickle("ty")]).argmax(axis=1)
        cited = self._unpickle("graph")
        pairs = {(src, dst) for src in cited for dst in cited[src] if src != dst}
        edges = np.array(sorted(pairs), dtype=np.int32).T
        return Graph(edges, features, classes, split=self._split(classes, np.sort(test_nodes)))

    def class_titles(self) -> list[str] | None:
        names = super().class_titles()
        if not self._are_topics(names):
            return names
        return [f"{number} {topic}" for number, topic in enumerate(_CORA_TOPICS)]

    def positive_class(self, names: list[str] | None) -> int | None:
        for number, topic in enumerate(_CORA_TOPICS if self._are_topics(names) else ()):
            if str(self.positive).lower() in (topic.lower(), f"{number} {topic}".lower()):
                return number
        return super().positive_class(names)

    def _are_topics(self, names: list[str] | None) -> bool:
        """A subclass, or a model from another graph, may have other classes."""
        is_cora = self.name == "Cora" and type(self).read is Planetoid.read
        return is_cora and names == [str(number) for number in range(len(_CORA_TOPICS))]

    def _split(self, classes: np.ndarray, test: np.ndarray) -> Split:
        if self.split == "geom-gcn":
            return geom_gcn_split(self.name, self.split_index)
        if self.split == "random":
            return self._random_split(classes)
        num_train = len(self._unpickle("y"))
        train, val = np.split(np.arange(num_train + _VAL_NODES), [num_train])
        if self.split == "full":
            train = np.setdiff1d(np.arange(len(classes)), np.concatenate([val, test]))
        return Split(train, val, test)

    def _random_split(self, classes: np.ndarray) -> Split:
        seed = self.split_seed + self.split_index
        val, test = self.val_size, self.test_size
        if self.wants.links:  # There, the options size the split of the edges.
            val, test = _VAL_NODES, _TEST_NODES
        split = random_split(np.arange(len(classes)), classes, val, test, seed)
        rest = np.random.default_rng(seed).permutation(split.train)
        chosen = [rest[classes[rest] == c][: self.train_per_class] for c in np.unique(classes)]
        return split._replace(train=np.sort(np.concatenate(chosen)))

    def _file(self, part: str) -> str:
        return f"planetoid/data/ind.{self.name.lower()}.{part}"

    def _unpickle(self, part: str) -> Any:
        return _Python2Unpickler(
            io.BytesIO(verified_bytes(self._file(part))), encoding="latin1"
        ).load()


class _Python2Unpickler(pickle.Unpickler):
    """The files name modules that SciPy and NumPy have since deprecated."""

    def find_class(self, module: str, name: str) -> Any:
        moved = {
            "scipy.sparse.csr": "scipy.sparse",
            "numpy.core.multiarray": "numpy._core.multiarray",
        }
        return super().find_class(moved.get(module, module), name)


class Cora(Planetoid):
    """2,708 machine-learning papers in 7 topics."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(name="Cora", **kwargs)


class CiteSeer(Planetoid):
    """3,327 computer-science papers in 6 topics."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(name="CiteSeer", **kwargs)


class PubMed(Planetoid):
    """19,717 papers on diabetes in 3 topics."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(name="PubMed", **kwargs)

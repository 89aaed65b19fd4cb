"""Wikipedia pages on one topic (Rozemberczki, Allen and Sarkar 2021), in three variants."""

import io
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from datamodules.base import GraphDataModule
from datamodules.collection.repeats import row_hashes
from datamodules.core.graph import Graph
from datamodules.core.splits import split_by_group
from datamodules.datasets.fixed_splits import (
    check_split_options,
    geom_gcn_split,
    geom_gcn_split_file,
    read_heterophilous,
)
from datamodules.errors import UsageError, check_choice
from datamodules.storage.download import fetch, verified_bytes

_VARIANTS = ("geom-gcn", "filtered", "musae")
_LEAK = (
    "Duplicate nodes leak between this graph's splits (Platonov et al. 2023). "
    "That suits only a comparison with published figures."
)


class WikipediaNetwork(GraphDataModule):
    """Pages with the nouns they hold, joined by links. The target is their monthly traffic.

    Classification predicts its five bins, and `task=regression` its base-10 logarithm.

    Args:
        name: Chameleon, Squirrel or Crocodile.
        variant: filtered (no duplicate nodes, classes only), geom-gcn (the older benchmark) or
            musae (the original words; regression by default). By default filtered, but geom-gcn
            for regression. Crocodile has only musae.
    """

    #: `numbered` is the ten splits that come with the variant: Geom-GCN's, unless it is filtered.
    #: `grouped` is random, and keeps the pages that have the same links in one part.
    splits = ("grouped", "geom-gcn", "numbered", "random")
    name: str
    adapts_by_default = False

    def __init__(self, name: str = "Chameleon", variant: str | None = None, **kwargs: Any) -> None:
        # The defaults that the base class asks for depend on these two.
        self.name = check_choice("--data.name", name, ("Chameleon", "Squirrel", "Crocodile"))
        if self.name == "Crocodile" or str(kwargs.get("split")).lower() == "geom-gcn":
            variant = variant or ("musae" if self.name == "Crocodile" else "geom-gcn")
        self._variant = variant and check_choice("--data.variant", variant, _VARIANTS)
        super().__init__(**kwargs)
        self._check_combination()

    @property
    def variant(self) -> str:
        return self._variant or ("geom-gcn" if self.wants.values else "filtered")

    def _take_task(self, task: str) -> None:
        super()._take_task(task)
        self.split = self.split if self._split_given else self.default("split")

    def default(self, option: str) -> Any:
        filtered = self.variant == "filtered"
        if option == "split" and filtered:
            return "numbered"
        if option == "split" and self.variant == "geom-gcn" and not self.wants.values:
            return "geom-gcn"
        # Most pages have no incoming link, so along the edges they would receive nothing.
        if option == "direction" and not filtered and not self.wants.pairs:
            return "reverse"
        return super().default(option)

    def download(self) -> None:
        fetch(self._files().values())

    def read(self) -> Graph:
        self._check_combination()  # A checkpoint may have changed the task.
        files = self._files()
        if "filtered" in files:
            return self._read_filtered(files["filtered"])
        if "pages" in files:
            features, target = _read_pages(files["pages"])
        if "words" in files:
            words = json.loads(verified_bytes(files["words"]))
            features = _bag_of_words([words[str(page)] for page in range(len(words))])
        if "traffic" in files:
            pages, traffic = _read_columns(files["traffic"], ",")
            target = np.log10(traffic[np.argsort(pages)]).astype(np.float32)
        edges = _read_columns(files["edges"], "," if self.variant == "musae" else "\t")
        split = geom_gcn_split(self.name, self.split_index) if "split" in files else None
        if self.split == "grouped" and not self.wants.links:
            split = split_by_group(
                np.arange(len(target)), _duplicates(edges, len(target)), self.draw_split
            )
        notes = ["The target is log10 of monthly traffic."] if "traffic" in files else []
        notes += [] if self.split == "grouped" and not self.wants.links else [_LEAK]
        return Graph(edges, features, target, split=split, notes=notes)

    def _files(self) -> dict[str, str]:
        """The files that the options call for, by what they hold."""
        name = self.name.lower()
        if self.variant == "filtered":
            suffix = "" if self.direction == "undirected" else "_directed"
            return {"filtered": f"heterophilous-graphs/data/{name}_filtered{suffix}.npz"}
        musae = self.variant == "musae"
        traffic = not self.wants.classes if musae else self.wants.values
        files = {"edges": f"geom-gcn/new_data/{name}/out1_graph_edges.txt"}
        if musae:
            files["edges"] = f"MUSAE/input/edges/{name}_edges.csv"
            files["words"] = f"MUSAE/input/features/{name}.json"
        if traffic:
            files["traffic"] = f"MUSAE/input/target/{name}_target.csv"
        if not (musae and traffic):
            files["pages"] = f"geom-gcn/new_data/{name}/out1_node_feature_label.txt"
        if self.split in ("geom-gcn", "numbered"):
            files["split"] = geom_gcn_split_file(name, self.split_index)
        return files

    def _read_filtered(self, file: str) -> Graph:
        graph = read_heterophilous(file, self)
        return replace(graph, features=scipy.sparse.csr_array(graph.features))

    def _check_combination(self) -> None:
        if self.split != "grouped":
            check_split_options(self, numbered=True)
        if self.name == "Crocodile":
            if self.variant != "musae":
                raise UsageError("Crocodile has only --data.variant musae.")
            if self.wants.classes:
                raise UsageError("Crocodile has no classes. Use --data.task regression.")
            if self.split not in ("grouped", "random"):
                raise UsageError("Crocodile has no published splits. Use --data.split grouped.")
        if self.variant == "filtered" and self.wants.values:
            raise UsageError(
                "The filtered graphs have no traffic figures. For regression, use "
                "--data.variant geom-gcn or musae."
            )
        if self.variant == "filtered" and self.split in ("geom-gcn", "grouped"):
            raise UsageError("The filtered graphs have their own splits: --data.split numbered.")


def _duplicates(edges: np.ndarray, count: int) -> np.ndarray:
    """For each page, the first that links to the same pages. One without links is alone."""
    links = scipy.sparse.csr_array((np.ones(edges.shape[1], bool), tuple(edges)), (count, count))
    _, first, kind = np.unique(row_hashes(count, [links]), True, True)
    return np.where(np.diff(links.indptr) > 0, first[kind], np.arange(count))


def _read_columns(file: str, delimiter: str) -> np.ndarray:
    text = io.BytesIO(verified_bytes(file))
    return np.loadtxt(text, dtype=np.int32, delimiter=delimiter, skiprows=1).T


def _read_pages(file: str) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """Geom-GCN's lines of `id<tab>0,1,0,...<tab>class`."""
    lines = [line.split(b"\t") for line in verified_bytes(file).splitlines()[1:]]
    lines.sort(key=lambda fields: int(fields[0]))
    # Every value is one digit, so the text can be compared as bytes and need not be parsed.
    present = [np.frombuffer(flags, np.uint8)[::2] == ord("1") for _, flags, _ in lines]
    features = _bag_of_words([np.flatnonzero(row) for row in present], len(present[0]))
    return features, np.array([int(label) for _, _, label in lines], dtype=np.int64)


def _bag_of_words(words: Sequence[Any], width: int | None = None) -> scipy.sparse.csr_array:
    rows = [np.unique(np.asarray(row, dtype=np.int32)) for row in words]
    cols = np.concatenate(rows)
    indptr = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    shape = (len(rows), width or int(cols.max()) + 1)
    return scipy.sparse.csr_array((np.ones(len(cols), np.float32), cols, indptr), shape)


class Chameleon(WikipediaNetwork):
    """Wikipedia pages about chameleons, with their traffic: 890, or 2,277 with duplicates."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(name="Chameleon", **kwargs)


class Squirrel(WikipediaNetwork):
    """Wikipedia pages about squirrels, with their traffic: 2,223, or 5,201 with duplicates."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(name="Squirrel", **kwargs)


class Crocodile(WikipediaNetwork):
    """11,631 Wikipedia pages about crocodiles, with their traffic. It has no classes."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(name="Crocodile", **kwargs)

"""Rows of one table, with the tables that link to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from datamodules.batching.sampler import Sampler
from datamodules.batching.structure import Structure, Training
from datamodules.core.graph import Features
from datamodules.core.rows import Rows
from datamodules.core.spec import GraphSpec
from datamodules.relational.kept import Forest, KeepingSampler
from datamodules.relational.tables import RelatedTables
from datamodules.relational.windows import Windows


@dataclass(eq=False)
class Relational(Structure):
    """Each link is followed both ways, and time decides what a row sees."""

    shape, title, unit, batch_size = "relational", "linked tables", "row", 256
    options = Structure.options | {"fanout"}
    why_no_pairs = (
        "Linked tables predict a column, so they cannot do {task}. For links between two kinds "
        "of node, use TableGraph with --data.bipartite true."
    )

    tables: RelatedTables
    #: For a trained model, what the reader needs to add a request's rows.
    source: Any = None

    @cached_property
    def windows(self) -> Windows:
        return Windows(self.tables)

    @cached_property
    def forests(self) -> dict[int, Forest | None]:
        return {}

    def sampler(self, rows: Rows, spec: GraphSpec) -> KeepingSampler:
        return KeepingSampler(self.windows, rows.features, self.forests, trains=False)

    def for_training(self, sampler: Sampler, visible: np.ndarray | None) -> KeepingSampler:
        return KeepingSampler(self.windows, sampler.features, self.forests, trains=True)

    def inputs(self) -> Iterator[Features]:
        yield from (self.tables.subjects, self.tables.times, *self.tables.features)
        yield from (array for links in self.tables.links for array in links)

    def checksum(self, rows: Rows) -> str:
        return self.links(rows).checksum() + self.tables.checksum()

    def fit(self, spec: GraphSpec, rows: Rows, training: Training) -> GraphSpec:
        schema = self.tables.schema
        return replace(spec, scaling=schema["tables"][schema["target"]]["scaling"], schema=schema)

    def in_order(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(self.tables.ranks[rows], kind="stable")]

    def fanout(self, given: list[int] | None) -> list[int]:
        return self.tables.schema["fanout"]

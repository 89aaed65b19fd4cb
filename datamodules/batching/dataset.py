"""What a data module yields, whatever the shape of its data."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import xxhash

from datamodules.batching.structure import Structure
from datamodules.core import drift
from datamodules.core.graph import Graph, Split
from datamodules.core.rows import Rows
from datamodules.core.summary import Summary
from datamodules.core.target import Target


@dataclass
class Report:
    """Attributes:
    notes: Lines that tell the user what was understood.
    warnings: Sentences on what was dropped, or may have been misunderstood.
    summaries: Each input in the user's own units, for telling when a later one is unlike it.
        doubts: Sentences on why a trained model's results on this data may be wrong. They stop
            the command, unless the user passes `--data.accept_drift true`.
    """

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    summaries: dict[str, Summary] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    #: What is being predicted, as a sentence, if the user has put it as a question.
    question: str = ""


@dataclass(eq=False)
class Dataset:
    """Attributes:
    split: The data's own split. Without one, a seeded split is drawn.
    encoding: Plain values that the reader fitted, which the spec stores as `preprocessing`.
    """

    rows: Rows
    target: Target | None
    split: Split | None
    structure: Structure
    encoding: dict[str, object] = field(default_factory=dict)
    report: Report = field(default_factory=Report)
    #: By its name, what a simple rule predicts for each row, stored as the target is.
    rivals: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def labelled(self) -> np.ndarray:
        """Whether each row has a target."""
        return np.zeros(len(self.rows), bool) if self.target is None else self.target.labelled

    @property
    def classes(self) -> np.ndarray | None:
        """Each row's class number, if the target is one class for each."""
        return self.target.values if self.target and self.target.has_classes else None

    def fingerprint(self) -> str:
        """Identifies the links and the ids."""
        digest = hashlib.sha256(self.structure.checksum(self.rows).encode())
        if self.rows.ids is not None:
            digest.update("\0".join(self.rows.ids.to_pylist()).encode())
        return digest.hexdigest()[:16]

    def digest(self, fingerprint: str, encoding: Mapping[str, object]) -> str:
        """Identifies all that was read. Features mean nothing without their `encoding`."""
        target = self.target
        names = target and (target.class_names, target.names, target.label_classes)
        digest = xxhash.xxh3_128(json.dumps([fingerprint, names, encoding], default=repr).encode())
        for array in self._arrays():
            digest.update(repr(None if array is None else (array.shape, array.dtype.str)).encode())
            digest.update(b"" if array is None else np.ascontiguousarray(array).reshape(-1).data)
        return digest.hexdigest()

    def _arrays(self) -> Iterator[np.ndarray | None]:
        yield self.target.values if self.target else None
        if self.target and self.target.bounds is not None:
            yield self.target.bounds
        for each in (self.rows.features, *self.structure.inputs()):
            if each is None or isinstance(each, np.ndarray):
                yield each
            else:
                # SciPy sorts entries in place and picks the indices' type, as the need arises.
                each = each if each.has_sorted_indices else each.sorted_indices()
                yield from (each.indptr.astype(np.int64), each.indices.astype(np.int32), each.data)

    def as_graph(self) -> Graph:
        """The rows as the nodes of a `Graph`, without what lies around or within them."""
        rows, target, report = self.rows, self.target, self.report
        return Graph(
            np.zeros((2, 0), np.int32),
            rows.features,
            target.values if target else None,
            class_names=target.class_names if target else None,
            target_names=target.names if target else None,
            split=self.split,
            node_ids=rows.ids,
            input_order=rows.input_order,
            preprocessing=self.encoding,
            notes=report.notes,
            warnings=report.warnings,
        )

    @classmethod
    def of(cls, graph: Graph, structure: Structure) -> "Dataset":
        """The nodes of `graph` as the rows, with what its reader said and fitted."""
        rows = Rows(
            graph.features,
            graph.feature_sources,
            graph.node_ids,
            graph.input_order,
            graph.shown,
            featureless=graph.features_from_edges,
        )
        report = Report(graph.notes, graph.warnings, drift.of_inputs(graph))
        return cls(rows, graph.labels, graph.split, structure, graph.preprocessing, report)

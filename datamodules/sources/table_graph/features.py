"""The nodes' features: their columns and tokens, or else ones that follow from the edges."""

from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy.sparse
from pydantic import Field

from datamodules.core import drift
from datamodules.core.graph import Features
from datamodules.core.standardising import Standardiser
from datamodules.core.summary import Summary
from datamodules.errors import UsageError
from datamodules.network import made_features
from datamodules.sources.table_graph.bipartite import FLAGS, require_in_any
from datamodules.sources.table_graph.raw import RawGraph
from datamodules.tables.columns.selection import Choice
from datamodules.tables.encoder import Encoded, TableEncoder
from datamodules.tables.files.limits import MAX_FEATURES
from datamodules.tables.files.table import quoted
from datamodules.tables.raw import RawTable

_SPARSE_BELOW = 0.15
_FEWER = "Choose fewer columns with --data.features or --data.ignore, or use fewer tokens."


class Training(NamedTuple):
    """The nodes to fit on, and those that training sees if not all."""

    nodes: np.ndarray
    visible: np.ndarray | None
    for_links: bool


class NodeEncoder(TableEncoder):
    """Attributes:
    vocabulary: The tokens of training.
    structure: What stands in where there is no other feature. See `made_features`.
    kinds: With two kinds of node, each fills its own features, and has zeros in the other's.
    sparse: Settled by the graph of training, when that is encoded.
    """

    vocabulary: list[str] | None = None
    structure: Literal["ids", "learned"] | list[Standardiser] | None = None
    kinds: "list[NodeEncoder] | None" = Field(default=None, alias="sides")
    sparse: bool | None = None

    @classmethod
    def fit_graph(cls, raw: RawGraph, choice: Choice, training: Training, directed: bool) -> Self:
        if raw.kinds:
            encoder, train = cls._fit_kinds(raw, choice, training)
        else:
            encoder, train = cls.fit(raw.nodes, choice, training.nodes), training.nodes
        encoder.vocabulary, encoder.structure = None, None
        if raw.tokens is not None:
            encoder.vocabulary = raw.tokens.vocabulary(raw.numbering.ids.take(train))
        width = sum(each.width for each in encoder.kinds or [encoder])
        if (width := width + len(encoder.vocabulary or ())) > MAX_FEATURES:
            raise UsageError(
                f"The nodes have {width:,} features, and the limit is {MAX_FEATURES:,}. {_FEWER}"
            )
        if width == 0 and not encoder.kinds:
            encoder.structure = "learned" if raw.learns_vectors else "ids"
            if not (training.for_links or raw.learns_vectors):
                profile = _degree_profile(raw, directed, training.visible)
                encoder.structure = [Standardiser.of(each[training.nodes]) for each in profile.T]
        return encoder

    @classmethod
    def _fit_kinds(
        cls, raw: RawGraph, choice: Choice, training: Training
    ) -> tuple[Self, np.ndarray]:
        for option, names in vars(choice).items():
            for name in names or ():
                require_in_any([kind.table for kind in raw.kinds], name, f"--data.{option}")
        encoders, fitted_on = [], []
        for kind in raw.kinds:
            rows = training.nodes - kind.start
            rows = rows[(rows >= 0) & (rows < kind.size)]
            # The kind without a target has no split, and so nothing that is held out.
            rows = rows if len(rows) else np.arange(kind.size)
            own = NodeEncoder.fit(kind, choice.only(kind.has), rows)
            own.vocabulary = None
            own.structure = "ids" if training.for_links and own.width == 0 else None
            encoders.append(own)
            fitted_on.append(rows + kind.start)
        encoder = cls(columns=[], omitted=encoders[0].omitted | encoders[1].omitted)
        if any(own.columns for own in encoders):
            encoder.kinds = encoders
        return encoder, np.concatenate(fitted_on)

    def encode_graph(self, raw: RawGraph, directed: bool) -> tuple[Features, Encoded]:
        encoded = self._encode_kinds(raw) if raw.kinds else self.encode(raw.nodes)
        if self.vocabulary is not None:
            if raw.tokens is None:
                raise UsageError("The model was trained with tokens. Pass them as --data.tokens.")
            block, notes = raw.tokens.encode(raw.numbering.ids, self.vocabulary)
            encoded.add(block, "tokens", *notes)
        if self.structure == "ids":
            encoded.add(*_from_ids(raw.nodes))
        elif self.structure == "learned":
            encoded.add(np.ones((raw.nodes.size, 1), np.float32), "constant")
        elif self.structure:
            encoded.add(*made_features.from_degrees(_degree_profile(raw, directed), self.structure))
        width = len(encoded.sources)
        if self.sparse is None:
            self.sparse = encoded.filled < _SPARSE_BELOW * raw.nodes.size * width
        encoded.notes.append(f"Features: {width:,}{', sparse' if self.sparse else ''}")
        return encoded.matrix(self.sparse, "nodes", _FEWER), replace(encoded, blocks=[])

    def _encode_kinds(self, raw: RawGraph) -> Encoded:
        if self.kinds is None:
            notes = [f"  {quoted(name)}: left out ({why})" for name, why in self.omitted.items()]
            return Encoded(notes=notes[:10])
        whole = Encoded()
        for kind, other, own, flag in zip(
            raw.kinds, raw.kinds[::-1], self.kinds, FLAGS, strict=True
        ):
            if own.columns and kind.table is None:
                raise UsageError(f"The model needs the {kind.name}s' columns. Pass them as {flag}.")
            part = own.encode(kind)
            if own.structure:
                part.add(*_from_ids(kind))
            part.sources = [f"{kind.name} {s}" if other.has(s) else s for s in part.sources]
            part.add(np.ones((kind.size, 1), np.float32), "kind of node")
            whole.blocks += [_among_zeros(b, kind.start, raw.nodes.size) for b in part.blocks]
            whole.sources += part.sources
            whole.notes += [f"Of the {kind.name}s:", *part.notes] if part.notes else []
        return whole

    def graph_summaries(self, raw: RawGraph) -> dict[str, Summary]:
        found = {drift.column_name(name): s for name, s in self.summaries(raw.nodes).items()}
        for kind, own in zip(raw.kinds, self.kinds or (), strict=False):
            for name, summary in own.summaries(kind).items():
                found[f"{drift.column_name(name)} of the {kind.name}s"] = summary
        if raw.tokens is not None and self.vocabulary:
            found[drift.TOKENS] = raw.tokens.summary(raw.numbering.ids, self.vocabulary)
        return found


def _from_ids(nodes: RawTable) -> tuple[np.ndarray, list[str], str]:
    assert nodes.ids is not None
    return made_features.from_ids(nodes.ids.to_numpy(zero_copy_only=False))


def _degree_profile(raw: RawGraph, directed: bool, visible: np.ndarray | None = None) -> np.ndarray:
    return made_features.degree_profile(raw.numbering.edges, raw.nodes.size, directed, visible)


def _among_zeros(block: Features, start: int, num_nodes: int) -> scipy.sparse.csr_array:
    """The block as the rows from `start` on."""
    rows = scipy.sparse.csr_array(block)
    indptr = np.pad(rows.indptr, (start, num_nodes - start - rows.shape[0]), "edge")
    return scipy.sparse.csr_array((rows.data, rows.indices, indptr), (num_nodes, rows.shape[1]))

"""The feature matrix: columns, tokens or structure, fitted once and then only applied."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from datamodules.core.graph import Features
from datamodules.errors import UsageError
from datamodules.network import made_features
from datamodules.sources.table_graph.nodes import Numbering
from datamodules.tables.columns.kinds import Plan
from datamodules.tables.columns.selection import Choice, ChosenColumns
from datamodules.tables.columns.tokens import Tokens
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.limits import MAX_FEATURES, check_memory
from datamodules.tables.files.table import Table

_SPARSE_BELOW = 0.15
_FEWER = "Choose fewer columns with --data.features or --data.ignore, or use fewer tokens."


class Made(NamedTuple):
    features: Features
    sources: list[str]
    notes: list[str]


@dataclass
class FeatureMaker:
    """Attributes:
    table: The node table by node number.
    taken: The role of each column that is already in use, by index.
    """

    numbering: Numbering
    table: Table | None
    taken: dict[int, str]
    tokens: Tokens | None
    notation: Notation
    directed: bool

    def fit(
        self, choice: Choice, train: np.ndarray, visible: np.ndarray | None, for_links: bool
    ) -> Plan:
        plan: Plan = {"columns": [], "omitted": {}, "vocabulary": None, "structure": None}
        plan["columns"], plan["omitted"] = self._columns.fit(choice, train)
        if self.tokens is not None:
            plan["vocabulary"] = self.tokens.vocabulary(self.numbering.ids.take(train))
        width = len(plan["vocabulary"] or ())
        for column in plan["columns"]:
            width += len(column.get("categories", column.get("words", column.get("entries", [0]))))
        if width > MAX_FEATURES:
            raise UsageError(
                f"The nodes have {width:,} features, and the limit is {MAX_FEATURES:,}. {_FEWER}"
            )
        if width == 0 and for_links:
            plan["structure"] = made_features.IDS
        elif width == 0:
            plan["structure"] = made_features.fit_degrees(self._profile(visible), train)
        return plan

    def apply(self, plan: Plan) -> Made:
        return joined(*self.blocks(plan), plan)

    def blocks(self, plan: Plan) -> tuple[list[Features], list[str], list[str]]:
        """The features in blocks of columns, where each feature comes from, and notes."""
        blocks, notes = self._columns.encode(plan)
        sources = [
            column["name"]
            for column, block in zip(plan["columns"], blocks, strict=True)
            for _ in range(block.shape[1])
        ]
        if plan["vocabulary"] is not None:
            if self.tokens is None:
                raise UsageError("The model was trained with tokens. Pass them as --data.tokens.")
            block, remarks = self.tokens.encode(self.numbering.ids, plan["vocabulary"])
            blocks.append(block)
            sources += ["tokens"] * block.shape[1]
            notes += remarks
        if plan["structure"]:
            if plan["structure"] == made_features.IDS:
                made = made_features.from_ids(self.numbering.ids.to_numpy(zero_copy_only=False))
            else:
                made = made_features.from_degrees(self._profile(), plan["structure"])
            blocks.append(made.features)
            sources += made.names
            notes.append(made.note)
        return blocks, sources, notes

    @property
    def _columns(self) -> ChosenColumns:
        return ChosenColumns(self.table, self.taken, self.notation)

    def _profile(self, visible: np.ndarray | None = None) -> np.ndarray:
        edges, ids = self.numbering.edges, self.numbering.ids
        return made_features.degree_profile(edges, len(ids), self.directed, visible)


def joined(blocks: list[Features], sources: list[str], notes: list[str], plan: Plan) -> Made:
    """The first call records in `plan` whether the features are sparse."""
    num_nodes, width = blocks[0].shape[0], sum(block.shape[1] for block in blocks)
    filled = sum(
        np.count_nonzero(block) if isinstance(block, np.ndarray) else block.nnz for block in blocks
    )
    sparse = plan.setdefault("sparse", bool(filled < _SPARSE_BELOW * num_nodes * width))
    size = 16 * int(filled) if sparse else 4 * num_nodes * width
    check_memory(size, f"{width:,} features for {num_nodes:,} nodes", _FEWER)
    notes.append(f"Features: {width:,}{', sparse' if sparse else ''}")
    if sparse:
        matrix = scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), "csr")
        return Made(matrix, sources, notes)
    dense = [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
    return Made(np.concatenate(dense, axis=1), sources, notes)

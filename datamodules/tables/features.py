"""The feature matrix: columns, tokens or structure, fitted once and then only applied."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from datamodules.errors import UsageError
from datamodules.graphs import structure
from datamodules.graphs.graph import Features
from datamodules.tables.columns import Plan, encode_column, fit_column, reason_to_omit
from datamodules.tables.limits import MAX_FEATURES, check_memory
from datamodules.tables.nodes import Numbering
from datamodules.tables.table import Table, folded, quoted
from datamodules.tables.text import fit_text
from datamodules.tables.tokens import Tokens
from datamodules.tables.values import Notation

IGNORED, NOT_CHOSEN = "in --data.ignore", "not in --data.features"
_SPARSE_BELOW = 0.15
_MAX_LINES = 40
_FEWER = "Choose fewer columns with --data.features or --data.ignore, or use fewer tokens."


@dataclass(frozen=True)
class Choice:
    """The columns that the user named. `features` is `None` to take all that suit."""

    features: list[str] | None
    ignore: list[str]
    categorical: list[str]
    text: list[str]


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
        if self.table is not None:
            plan["columns"], plan["omitted"] = self._fit_columns(self.table, choice, train)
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
            plan["structure"] = structure.IDS
        elif width == 0:
            plan["structure"] = structure.fit_degrees(self._profile(visible), train)
        return plan

    def apply(self, plan: Plan) -> Made:
        return joined(*self.blocks(plan), plan)

    def blocks(self, plan: Plan) -> tuple[list[Features], list[str], list[str]]:
        """The features in blocks of columns, where each feature comes from, and notes."""
        blocks, notes = self._encode_columns(plan)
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
            if plan["structure"] == structure.IDS:
                made = structure.from_ids(self.numbering.ids.to_numpy(zero_copy_only=False))
            else:
                made = structure.from_degrees(self._profile(), plan["structure"])
            blocks.append(made.features)
            sources += made.names
            notes.append(made.note)
        return blocks, sources, notes

    def _profile(self, visible: np.ndarray | None = None) -> np.ndarray:
        edges, ids = self.numbering.edges, self.numbering.ids
        return structure.degree_profile(edges, len(ids), self.directed, visible)

    def _fit_columns(
        self, table: Table, choice: Choice, train: np.ndarray
    ) -> tuple[list[Plan], dict[str, str]]:
        features = {table.require(name, "--data.features") for name in choice.features or ()}
        ignored = {table.require(name, "--data.ignore") for name in choice.ignore}
        categorical = {table.require(name, "--data.categorical") for name in choice.categorical}
        text = {table.require(name, "--data.text") for name in choice.text}
        for index in text & categorical:
            raise UsageError(
                f"Column {quoted(table.column(index).name)} is in --data.text and in "
                "--data.categorical. Remove it from one."
            )
        for index in (features | text) & self.taken.keys():
            flag = "--data.text" if index in text else "--data.features"
            raise UsageError(
                f"Column {quoted(table.column(index).name)} is the {self.taken[index]}, so it "
                f"cannot be a feature. Remove it from {flag}."
            )
        plans, omitted = [], {}
        for index in range(len(table.columns)):
            column = table.column(index)
            if index in self.taken:
                continue
            reason = None
            if index in ignored:
                reason = IGNORED
            elif choice.features is not None and index not in features | text:
                reason = NOT_CHOSEN
            elif index not in features | categorical | text:
                reason = reason_to_omit(column, self.notation)
            if reason:
                omitted[column.name] = reason
                continue
            table.find(column.name)  # Refuses a name that two columns share.
            if index in text:
                plans.append(fit_text(column, train, self.notation))
            else:
                plans.append(fit_column(column, train, index in categorical, self.notation))
        # Sorted, so that the order of the columns does not change training.
        return sorted(plans, key=lambda plan: (folded(plan["name"]), plan["name"])), omitted

    def _encode_columns(self, plan: Plan) -> tuple[list[Features], list[str]]:
        table, names = self.table, [column["name"] for column in plan["columns"]]
        missing = [name for name in names if table is None or table.find(name) is None]
        if missing:
            remedy = (
                f"Add {'it' if len(missing) == 1 else 'them'} to {table.origin}" if table else ""
            )
            raise UsageError(
                f"The model needs the feature column {', '.join(map(quoted, missing[:10]))}. "
                f"{remedy or 'Pass the node table as --data.nodes'}; cells may be empty."
            )
        if table is None:
            return [], []
        blocks, roles = [], dict(self.taken)
        for column in plan["columns"]:
            index = table.require(column["name"], "a feature")
            if self.taken.get(index) == "id":
                raise UsageError(
                    f"The first column of {table.origin} is the feature {quoted(column['name'])}. "
                    "Name the column of ids with --data.id_column."
                )
            block, roles[index] = encode_column(table.column(index), column, self.notation)
            blocks.append(block)
        for index, name in enumerate(table.names or ()):
            reason = plan["omitted"].get(name, "not used in training")
            roles.setdefault(index, f"left out ({reason})")
        order = sorted(roles)
        notes = [f"  {quoted(table.column(i).name)}: {roles[i]}" for i in order[:_MAX_LINES]]
        rest = Counter(roles[index].split(",")[0] for index in order[_MAX_LINES:])
        return blocks, notes + [f"  {count:,} more: {role}" for role, count in rest.items()]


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

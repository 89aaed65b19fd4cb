"""Which of a table's columns are features, and their blocks of numbers."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from datamodules.core.graph import Features
from datamodules.errors import UsageError
from datamodules.tables.columns.kinds import Plan, encode_column, fit_column, reason_to_omit
from datamodules.tables.columns.text import fit_text
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Table, folded, quoted

IGNORED, NOT_CHOSEN = "in --data.ignore", "not in --data.features"
_MAX_LINES = 40


@dataclass(frozen=True)
class Choice:
    """The columns that the user named. `features` is `None` to take all that suit."""

    features: list[str] | None
    ignore: list[str]
    categorical: list[str]
    text: list[str]


@dataclass
class ChosenColumns:
    """`taken` has the role of each column that is already in use, by index."""

    table: Table | None
    taken: dict[int, str]
    notation: Notation

    def fit(self, choice: Choice, train: np.ndarray) -> tuple[list[Plan], dict[str, str]]:
        """Each feature column's plan, and why each other column is left out."""
        if (table := self.table) is None:
            return [], {}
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

    def encode(self, plan: Plan) -> tuple[list[Features], list[str]]:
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

"""The target and the split of a data set that finds them in a table."""

import os
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.base import GraphDataModule
from datamodules.core import splits
from datamodules.core.graph import Split
from datamodules.core.target_kinds import known, strata
from datamodules.errors import UsageError
from datamodules.tables import split_column
from datamodules.tables.columns.several_targets import fit_targets, in_trained_order, reuse_targets
from datamodules.tables.columns.target import Target, fit_target, reuse_target
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column, Table, quoted


class LabelledTables(GraphDataModule):
    """`state` is the stored preprocessing, and `taken` the role of each column in use, by index."""

    splits = ("random", "column", "time", "kfold")
    split_column: str | None

    def default(self, option: str) -> Any:
        if option == "split" and self.split_column is not None:
            return "column"
        return super().default(option)

    def _check_ranges(self) -> None:
        super()._check_ranges()
        if self.split == "column" and self.split_column is None:
            raise UsageError("--data.split column needs --data.split_column.")
        one = {
            "time": "--data.split time",
            "column": "" if self.wants.links else "--data.split_column",
        }
        if self.split_index and one.get(self.split):
            raise UsageError(f"{one[self.split]} gives one split, so --data.split_index must be 0.")

    def read_target(
        self,
        table: Table | None,
        names: list[str],
        taken: dict[int, str],
        state: dict[str, Any],
        notation: Notation,
    ) -> Target | None:
        def claimed(name: str) -> Column | None:
            if table is None or (self.fitted and table.find(name) is None):
                return None
            return table.column(_claim(table, name, "target", "--data.target", taken))

        if self.fitted is not None:
            if isinstance(trained := state["target"], list):
                columns = list(map(claimed, in_trained_order(names, trained)))
                return reuse_targets(columns, trained, state["label_classes"], notation)
            column = trained and claimed(names[0] if len(names) == 1 else trained)
            return reuse_target(column, self.fitted.class_names, notation) if column else None

        state["target"] = names[0] if names else None
        if not (found := [column for name in names if (column := claimed(name))]):
            return None
        if len(found) == 1:
            target = fit_target(found[0], self._target_wants, notation)
        else:
            target = fit_targets(found, self._target_wants, notation)
            state["target"], state["label_classes"] = target.names, target.label_classes
        if self.log_target:
            for column, values in zip(found, np.atleast_2d(target.values.T), strict=True):
                negative = known(values) & (values < 0)
                column.refuse(negative, "is negative. Train without --data.log_target.")
        return target

    def read_split(
        self,
        table: Table | None,
        taken: dict[int, str],
        ids: pa.Array | None,
        target: Target | None,
        state: dict[str, Any],
        notation: Notation,
        times: np.ndarray | None = None,
        graphs: np.ndarray | None = None,
        scaffolds: np.ndarray | None = None,
    ) -> tuple[Split | None, np.ndarray | None, list[str]]:
        """The split, the nodes that a column marks as held out, and notes.

        With each node's number in `graphs`, a drawn split keeps each graph whole.
        """
        name = self.split_column or state.get("split_column")
        column, held_out = None, None
        if table and name is not None and (not self.fitted or table.find(name) is not None):
            column = table.column(_claim(table, name, "split", "--data.split_column", taken))
        if self.fitted is None:
            state["split_column"] = name if self.split == "column" else None
            state["random_split"] = None
            if target and self.split == "time" and not self.wants.pairs:
                if times is None:
                    raise UsageError("--data.split time needs a time for the rows to predict.")
                state["borders"] = splits.time_borders(
                    times[target.labelled], self.val_size, self.test_size
                )
            elif target and self.split != "column":
                # For links the sizes are shares of the edges.
                sizes = (0.2, 0.2) if self.wants.links else (self.val_size, self.test_size)
                state["random_split"] = [*sizes, self.split_seed + self.split_index]
                state["labels"] = split_column.label_digest(ids, target)
                if self.split == "kfold":
                    state["fold"] = [self.split_seed, self.folds, self.split_index]

        if column and (self.split == "column" or state["split_column"]):
            split, held_out = split_column.split_from_column(column, target, notation)
            how = f"column {quoted(column.name)}"
        elif target is None:
            return None, None, []
        elif "borders" in state and times is not None:
            split, how = splits.time_split(target.labelled, times, state["borders"]), "by time"
        elif state["random_split"] and (
            not self.fitted or state["labels"] == split_column.label_digest(ids, target)
        ):
            split, how = _drawn(target, state, graphs, scaffolds)
        else:
            nobody = np.zeros(0, np.int64)
            note = (
                f"Split: none, since these are not the labels of training. A test scores all "
                f"{len(target.labelled):,} labelled nodes, even any that the model was trained on"
            )
            return Split(nobody, nobody, target.labelled), None, [note]
        count = len(table or ()) if ids is None else len(ids)
        if kind := state.get("target_kind"):
            count = pc.sum(pc.starts_with(ids, kind)).as_py()
        notes = [split_column.describe(split, how, count)]
        if table and target and self.fitted is None:
            notes += split_column.check_training_part(split, target, table.origin)
        return split, held_out, notes


def _drawn(
    target: Target, state: dict[str, Any], graphs: np.ndarray | None, scaffolds: np.ndarray | None
) -> tuple[Split, str]:
    """The seeded split that `state` describes, and what to call it."""
    nodes, (val_size, test_size, seed) = target.labelled, state["random_split"]
    if scaffolds is not None:
        return splits.scaffold_split(nodes, scaffolds, val_size, test_size, seed), "by scaffold"
    draw = partial(splits.random_split, val_size=val_size, test_size=test_size, seed=seed)
    how = f"seed {seed}"
    if "fold" in state:
        seed, folds, index = state["fold"]
        draw = partial(splits.fold_split, val_size=val_size, seed=seed, folds=folds, index=index)
        how = f"fold {index} of {folds}, seed {seed}"
    if graphs is not None:
        return splits.split_by_group(nodes, graphs, draw), f"by graph, {how}"
    classes = strata(target.values[nodes])
    return draw(nodes, classes), f"{'random' if classes is None else 'stratified'}, {how}"


def column_names(value: Any, table: Table | None = None) -> list[str]:
    """A list of names from a list, one name, or names joined by commas."""
    if value is None:
        return []
    if isinstance(value, os.PathLike):
        return [str(value)]
    if not isinstance(value, str):
        return [str(name) for name in value]
    if table is not None and table.find(value) is not None:
        return [value]
    return [name.strip() for name in value.strip("[]").split(",") if name.strip()]


def _claim(table: Table, name: str, role: str, flag: str, taken: dict[int, str]) -> int:
    index = table.require(name, flag)
    if taken.get(index) == role:
        raise UsageError(f"{flag} names the column {quoted(name)} twice.")
    if index in taken:
        raise UsageError(
            f"Column {quoted(name)} of {table.origin} cannot be both the {taken[index]} and the "
            f"{role}. Check {flag} and --data.id_column."
        )
    taken[index] = role
    return index

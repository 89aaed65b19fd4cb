"""What the data modules that read tables share: the stored encoding, the target and the split."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
import pydantic

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Needs
from datamodules.core import splits
from datamodules.core.checks import check_unseen
from datamodules.core.graph import Split
from datamodules.core.target_kinds import known
from datamodules.core.wants import VALUES
from datamodules.errors import UsageError, check_version
from datamodules.questions import ask
from datamodules.tables import split_column
from datamodules.tables.columns.bounds import without_bounds
from datamodules.tables.columns.several_targets import fit_targets, in_trained_order, reuse_targets
from datamodules.tables.columns.target import Target, fit_target, reuse_target
from datamodules.tables.files.table import Column, Table, counted, quoted
from datamodules.tables.held_out_labels import classes_without_test, misspelt_classes
from datamodules.tables.labels import Encoding, Labels
from datamodules.tables.raw import RawTable

# The command line reads the annotations at run time, and there a source is only ever a path.
if TYPE_CHECKING:
    Source: TypeAlias = Any
else:
    Source = str

Stored = TypeVar("Stored", bound=Encoding)


class LabelledTables(GraphDataModule):
    """Its `read` goes in stages, which share one `Encoding`.

    *Load* turns files or frames into raw tables with their ids, links and times. Then the rows get
    their target and split. *Fit* learns the encoders from the training rows, unless a trained model
    brings them. *Encode* makes the features.
    """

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

    def serve(self, needs: Needs) -> None:
        super().serve(needs)
        # A run's settings name the column that was found, so that they repeat its split.
        encoding = self.dataset.encoding
        found = encoding.get("split_column") or encoding.get("link_split")
        if self.split_column is None and found:
            self.split, self.split_column = "column", str(found)

    def _encoding(self, kind: type[Stored], version: int, marks: set[str], refusal: str) -> Stored:
        """A new one, or a copy of the trained model's, which one of `marks` shows to suit."""
        if self.fitted is None:
            return kind(format_version=version)
        if marks.isdisjoint(stored := self.fitted.preprocessing):
            raise UsageError(refusal)
        check_version(stored, "The model's preprocessing", version)
        try:
            return kind.model_validate(stored)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise UsageError(
                f"The model's preprocessing is damaged at {where}: {first['msg']}."
            ) from None

    def read_target(self, raw: RawTable, names: list[str], encoding: Encoding) -> Target | None:
        sides: list[np.ndarray] = []
        if (target := self._read_values(raw, names, encoding, sides)) and np.any(sides):
            bounds = np.stack(sides, axis=1).reshape(target.values.shape)
            note = f"  {counted(int(abs(bounds).sum()), 'bound')}, counted as errors on one side"
            return target._replace(bounds=bounds, notes=[*target.notes, note])
        return target

    def _read_values(
        self, raw: RawTable, names: list[str], encoding: Encoding, sides: list[np.ndarray]
    ) -> Target | None:
        """Adds to `sides` which of each column's cells are bounds."""

        def claimed(name: str) -> Column | None:
            sides.append(np.zeros(raw.size, np.int8))
            if raw.table is None or (self.fitted and not raw.has(name)):
                return None
            column = raw.claim(name, "target", "--data.target")
            if not self._target_wants.classes:
                column, sides[-1] = without_bounds(column, raw.notation)
            return column

        if self.fitted is not None:
            if isinstance(trained := encoding.target, list):
                columns = list(map(claimed, in_trained_order(names, trained)))
                return reuse_targets(columns, trained, encoding.label_classes, raw.notation)
            column = claimed(names[0] if len(names) == 1 else trained) if trained else None
            drawn = encoding.drawn_classes
            classes = self.fitted.class_names if drawn is None else drawn or None
            return reuse_target(column, classes, raw.notation) if column else None

        encoding.target = names[0] if names else None
        if not (found := [column for name in names if (column := claimed(name))]):
            return None
        wants = VALUES if np.any(sides) else self._target_wants
        if len(found) == 1:
            target = fit_target(found[0], wants, raw.notation)
        else:
            target = fit_targets(found, wants, raw.notation)
            encoding.target, encoding.label_classes = target.names, target.label_classes
        return target

    def read_split(
        self,
        raw: RawTable,
        target: Target | None,
        encoding: Encoding,
        *,
        times: np.ndarray | None = None,
        graphs: np.ndarray | None = None,
        scaffolds: np.ndarray | None = None,
        repeats: np.ndarray | None = None,
        count: int | None = None,
        named: Collection[str] = (),
    ) -> Labels:
        """With each row's number in `graphs`, a drawn split keeps each graph whole.

        Rows with one number in `repeats` stay in one part. `count` is how many rows get a
        prediction, if not all. The user has `named` some columns as features, or to be ignored.
        """
        of_links = getattr(encoding, "link_split", None) is not None
        if self.fitted is None:
            encoding.split_column = None if of_links else self._split_column_of(raw, target, named)
        name, column, held_out = self.split_column or encoding.split_column, None, None
        if raw.table and name is not None and (raw.has(name) or not (self.fitted or of_links)):
            column = raw.claim(name, "split", "--data.split_column")
        if self.fitted is None:
            self._fit_split(raw, target, encoding, times, repeats)

        if column and (self.split == "column" or encoding.split_column):
            split, held_out = split_column.split_from_column(column, target, raw.notation)
            if repeats is not None and self.fitted is None:
                split_column.check_repeats(split, repeats, column)
            how = f"column {quoted(column.name)}"
        elif target is None:
            return Labels(None)
        elif encoding.borders is not None and times is not None:
            split, how = splits.time_split(target.labelled, times, encoding.borders), "by time"
        elif encoding.random_split and (
            not self.fitted
            or self.fine_tunes
            or encoding.labels == split_column.label_digest(raw.ids, target, repeats)
        ):
            split, how = encoding.draw(target, graphs, scaffolds, repeats)
        else:
            nobody = np.zeros(0, np.int64)
            labels = Labels(target, Split(nobody, nobody, target.labelled))
            return self._as_learnt(raw, labels, encoding)
        notes = [split_column.describe(split, how, count or raw.size)]
        if raw.table and target and self.fitted is None:
            notes += split_column.check_training_part(split, target, raw.table.origin)
        return self._as_learnt(raw, Labels(target, split, held_out, tuple(notes)), encoding)

    def _split_column_of(
        self, raw: RawTable, target: Target | None, named: Collection[str]
    ) -> str | None:
        """The column that the user named or, unless they chose another split, one that is there."""
        if self.split_column is not None or self._split_given or self.wants.links or not target:
            return self.split_column if self.split == "column" else None
        found = [] if self.wants.pairs and self.split == "time" else split_column.find(raw, named)
        sizes = (getattr(self, size) != self.default(size) for size in ("val_size", "test_size"))
        if len(found) > 1 or (found and (self.split_index or any(sizes))):
            ask(
                f"A split is in column {' and in '.join(map(quoted, found))}. Name the one to use "
                "with --data.split_column, or draw another with --data.split random."
            )
        return found[0] if found else None

    def _as_learnt(self, raw: RawTable, labels: Labels, encoding: Encoding) -> Labels:
        """With the classes that the target has outside the test rows, so that those decide none."""
        target, split = labels.target, labels.split
        if target is None or split is None or raw.table is None:
            return labels
        if self.fitted is not None:
            names = self.fitted.class_names
        else:
            names = classes_without_test(target, split, self._target_wants)
            if names != target.class_names:
                encoding.drawn_classes = target.class_names or []
        if encoding.drawn_classes is None:
            return labels
        (column,) = (raw.table.column(n) for n, role in raw.taken.items() if role == "target")
        learnt = reuse_target(column, names, raw.notation).without(~known(target.values))
        scored = Split(*(part[known(learnt.values[part])] for part in split))
        if self.fitted is None:
            check_unseen(len(split.test), len(scored.test), "list them in --data.missing")
        return labels._replace(target=learnt, split=scored)

    def _fit_split(
        self,
        raw: RawTable,
        target: Target | None,
        encoding: Encoding,
        times: np.ndarray | None,
        repeats: np.ndarray | None,
    ) -> None:
        encoding.random_split = None
        if encoding.split_column:
            return
        if target and self.split == "time" and not self.wants.pairs:
            if times is None:
                raise UsageError("--data.split time needs a time for the rows to predict.")
            known_times = times[target.labelled]
            encoding.borders = splits.time_borders(known_times, self.val_size, self.test_size)
        elif target:
            # For links the sizes are shares of the edges.
            sizes = (0.2, 0.2) if self.wants.links else (self.val_size, self.test_size)
            encoding.random_split = (*sizes, self.split_seed + self.split_index)
            encoding.labels = split_column.label_digest(raw.ids, target, repeats)
            if misspelt := misspelt_classes(target):
                encoding.misspelt = misspelt
            if self.split == "kfold":
                encoding.fold = (self.split_seed, self.folds, self.split_index)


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
    if (
        value.startswith("[")
        and value.endswith("]")
        and (table is None or table.find(value.split(",")[0]) is None)
    ):
        value = value[1:-1]
    return [name.strip() for name in value.split(",") if name.strip()]

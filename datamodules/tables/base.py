"""What the data modules that read tables share: the stored encoding, the target and the split."""

import os
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
import pydantic

from datamodules.base import GraphDataModule
from datamodules.core import splits
from datamodules.core.graph import Split
from datamodules.errors import UsageError, check_version
from datamodules.tables import split_column
from datamodules.tables.columns.several_targets import fit_targets, in_trained_order, reuse_targets
from datamodules.tables.columns.target import Target, fit_target, reuse_target
from datamodules.tables.files.table import Column, Table, quoted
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
        def claimed(name: str) -> Column | None:
            if raw.table is None or (self.fitted and not raw.has(name)):
                return None
            return raw.claim(name, "target", "--data.target")

        if self.fitted is not None:
            if isinstance(trained := encoding.target, list):
                columns = list(map(claimed, in_trained_order(names, trained)))
                return reuse_targets(columns, trained, encoding.label_classes, raw.notation)
            column = claimed(names[0] if len(names) == 1 else trained) if trained else None
            return reuse_target(column, self.fitted.class_names, raw.notation) if column else None

        encoding.target = names[0] if names else None
        if not (found := [column for name in names if (column := claimed(name))]):
            return None
        if len(found) == 1:
            target = fit_target(found[0], self._target_wants, raw.notation)
        else:
            target = fit_targets(found, self._target_wants, raw.notation)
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
        count: int | None = None,
    ) -> Labels:
        """With each row's number in `graphs`, a drawn split keeps each graph whole.

        `count` is how many rows get a prediction, if not all.
        """
        name, column, held_out = self.split_column or encoding.split_column, None, None
        if raw.table and name is not None and (not self.fitted or raw.has(name)):
            column = raw.claim(name, "split", "--data.split_column")
        if self.fitted is None:
            self._fit_split(raw, target, encoding, times)

        if column and (self.split == "column" or encoding.split_column):
            split, held_out = split_column.split_from_column(column, target, raw.notation)
            how = f"column {quoted(column.name)}"
        elif target is None:
            return Labels(None)
        elif encoding.borders is not None and times is not None:
            split, how = splits.time_split(target.labelled, times, encoding.borders), "by time"
        elif encoding.random_split and (
            not self.fitted or encoding.labels == split_column.label_digest(raw.ids, target)
        ):
            split, how = encoding.draw(target, graphs, scaffolds)
        else:
            nobody = np.zeros(0, np.int64)
            return Labels(target, Split(nobody, nobody, target.labelled))
        notes = [split_column.describe(split, how, count or raw.size)]
        if raw.table and target and self.fitted is None:
            notes += split_column.check_training_part(split, target, raw.table.origin)
        return Labels(target, split, held_out, tuple(notes))

    def _fit_split(
        self, raw: RawTable, target: Target | None, encoding: Encoding, times: np.ndarray | None
    ) -> None:
        encoding.split_column = self.split_column if self.split == "column" else None
        encoding.random_split = None
        if target and self.split == "time" and not self.wants.pairs:
            if times is None:
                raise UsageError("--data.split time needs a time for the rows to predict.")
            known_times = times[target.labelled]
            encoding.borders = splits.time_borders(known_times, self.val_size, self.test_size)
        elif target and self.split != "column":
            # For links the sizes are shares of the edges.
            sizes = (0.2, 0.2) if self.wants.links else (self.val_size, self.test_size)
            encoding.random_split = (*sizes, self.split_seed + self.split_index)
            encoding.labels = split_column.label_digest(raw.ids, target)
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

"""The target and the split that a table gives its rows, and what a model remembers of them."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import ConfigDict, Field

from datamodules.core import splits
from datamodules.core.graph import Graph, Split
from datamodules.core.record import Record
from datamodules.core.target_kinds import strata
from datamodules.tables.columns.target import Target
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import counted
from datamodules.tables.split_column import in_own_order


class Encoding(Record):
    """What a reader of tables has learnt. Each reader adds its encoders, and a spec stores it.

    Attributes:
        target, label_classes: The target's column, or several with each one's two classes.
        split_column: The column that gave the split, if one did.
        borders: For a split by time, where validation and the test begin.
        random_split: For a drawn split, the shares of validation and test, and the seed.
        fold: For one of several folds, their seed, their number and this one's index.
        labels: The digest of the labels that the split was drawn for.
        habits: How the columns were written. See `Notation`.
        grouped: Whether the repeats of a graph stay in one part.
        misspelt: The classes that were drawn as another, each with that one's number.
        drawn_classes: If test rows alone gave the target other classes than the model has, those
            that the split was made with. Empty for amounts.
    """

    # A subclass of a reader may store more.
    model_config = ConfigDict(extra="allow")

    format_version: int
    target: str | list[str] | None = None
    label_classes: list[list[str]] | None = None
    split_column: str | None = None
    borders: list[float] | None = None
    random_split: tuple[float, float, int] | None = None
    fold: tuple[int, int, int] | None = None
    labels: str | None = None
    habits: dict[str, str] = Field(default_factory=dict)
    grouped: bool = False
    misspelt: list[tuple[int, int]] = Field(default_factory=list)
    drawn_classes: list[str] | None = None

    def remembering(self, notation: Notation) -> Notation:
        """The notation, with its habits kept here."""
        return replace(notation, habits=self.habits)

    def plain(self) -> dict[str, Any]:
        return super().plain() | ({"habits": dict(self.habits)} if self.habits else {})

    def draw(
        self,
        target: Target,
        graphs: np.ndarray | None,
        scaffolds: np.ndarray | None,
        repeats: np.ndarray | None,
    ) -> tuple[Split, str]:
        """The seeded split of the labelled rows, and what to call it."""
        assert self.random_split is not None
        rows, (val_size, test_size, seed) = target.labelled, self.random_split
        if scaffolds is not None:
            rows = in_own_order(rows, repeats)
            return splits.scaffold_split(rows, scaffolds, val_size, test_size, seed), "by scaffold"
        draw = partial(splits.random_split, val_size=val_size, test_size=test_size, seed=seed)
        how = f"seed {seed}"
        if self.fold:
            seed, folds, index = self.fold
            draw = partial(
                splits.fold_split, val_size=val_size, seed=seed, folds=folds, index=index
            )
            how = f"fold {index} of {folds}, seed {seed}"
        if graphs is not None:
            return splits.split_by_group(rows, graphs, draw), f"by graph, {how}"
        values = target.values[rows]
        for wrong, right in self.misspelt:
            values[values == wrong] = right
        classes = strata(values)
        how = f"{'random' if classes is None else 'stratified'}, {how}"
        if repeats is None:
            return draw(rows, classes), how
        if again := len(rows) - len(np.unique(repeats[rows])):
            how += f"; {counted(again, 'repeat')} kept with the first"
        return splits.split_with_repeats(rows, repeats, classes, draw), how


class Labels(NamedTuple):
    """`held_out` are the rows that a column marks so, with a label or without."""

    target: Target | None
    split: Split | None = None
    held_out: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    def training_rows(self, count: int) -> np.ndarray:
        return np.arange(count) if self.split is None else self.split.train

    def given_to(self, rows: Graph) -> Graph:
        if target := self.target:
            rows = replace(
                rows,
                target=target.values,
                class_names=target.class_names,
                bounds=target.bounds,
                target_names=target.names,
                label_classes=target.label_classes,
                notes=rows.notes + target.notes,
                warnings=[*rows.warnings, *target.warnings],
            )
        notes = [*rows.notes, *self.notes]
        return replace(rows, split=self.split, held_out=self.held_out, notes=notes)

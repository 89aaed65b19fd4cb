"""The target column: class numbers or values."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from datamodules.core.target_kinds import MAX_NUMBERED_CLASSES, labelled
from datamodules.core.wants import Wants
from datamodules.errors import UsageError
from datamodules.tables.columns.spellings import distinct_labels, find_labels, respelling
from datamodules.tables.columns.values import GAPS, Notation
from datamodules.tables.files.limits import MAX_CLASSES
from datamodules.tables.files.table import Column, among, as_mask, counted, quoted


class Target(NamedTuple):
    values: np.ndarray
    class_names: list[str] | None
    notes: list[str]
    #: For several columns, as in `Graph`.
    names: list[str] | None = None
    label_classes: list[list[str]] | None = None
    warnings: tuple[str, ...] = ()
    bounds: np.ndarray | None = None

    @property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(labelled(self.values))

    def without(self, rows: np.ndarray) -> "Target":
        """With these rows unlabelled."""
        values = self.values.copy()
        values[rows] = np.nan if values.dtype.kind == "f" else -1
        return self._replace(values=values)


def fit_target(column: Column, wants: Wants, notation: Notation) -> Target:
    """Unless the task wants classes or values, the column decides."""
    kind = notation.kind(column)
    if wants.values or (kind == "numeric" and not wants.classes):
        values = notation.numbers(column, ", or use --data.task classification")
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) < 2:
            raise _too_few(column, [f"{value:g}" for value in distinct], wants)
        whole = (distinct == distinct.round()).all()
        if wants.values or not whole or len(distinct) > MAX_NUMBERED_CLASSES:
            span = f"from {distinct[0]:g} to {distinct[-1]:g}"
            return Target(values, None, [f"Target {quoted(column.name)}: regression, {span}"])

    text = notation.text(column)
    labels = text if kind == "categorical" else text.filter(~among(pc.utf8_lower(text), GAPS))
    # Shorter first puts whole numbers in their order.
    names = sorted(
        distinct_labels(labels), key=lambda name: (kind == "numeric" and len(name), name)
    )
    if len(names) < 2:
        raise _too_few(column, names, wants)
    if len(names) > MAX_CLASSES:
        raise UsageError(
            f"{column.origin}, column {quoted(column.name)} has {len(names):,} classes, and the "
            f"limit is {MAX_CLASSES:,}. Merge rare classes, or use --data.task regression."
        )
    classes = _classes(column, names, notation)
    sizes = np.bincount(classes[classes >= 0])
    shown = [f"{quoted(name)} {size:,}" for name, size in zip(names[:10], sizes, strict=False)]
    notes = [
        f"Target {quoted(column.name)}: classification, {len(names):,} classes "
        f"({', '.join(shown)}{', ...' if len(names) > 10 else ''})"
    ]
    if remark := respelling(labels, names):
        notes.append(f"  {remark}")
    if kind == "numeric" and not wants.family and len(names) > 2:
        notes.append("  if these numbers are amounts, use --data.task regression")
    notes += [
        f"  {quoted(name)} is a class; if it means unlabelled, list it in --data.missing"
        for name in names
        if name.lower() in GAPS
    ]
    return Target(classes, names, notes)


def reuse_target(column: Column, class_names: list[str] | None, notation: Notation) -> Target:
    """The target of new files, in a trained model's terms."""
    if class_names is None:
        return Target(notation.numbers(column), None, [f"Target {quoted(column.name)}: regression"])
    classes = _classes(column, class_names, notation)
    notes = [f"Target {quoted(column.name)}: the model's {len(class_names):,} classes"]
    text = notation.text(column)
    others = text.filter((classes < 0) & as_mask(text.is_valid())).to_pylist()
    if unseen := [name for name in others if name.lower() not in GAPS]:
        notes.append(
            f"  left out of all scores: {counted(len(unseen), 'node')} in classes that the model "
            f"never saw ({', '.join(map(quoted, sorted(set(unseen))[:10]))})"
        )
    warnings = tuple(f"Target {quoted(column.name)}, {note.strip()}." for note in notes[1:])
    return Target(classes, class_names, notes, warnings=warnings)


def _classes(column: Column, names: list[str], notation: Notation) -> np.ndarray:
    return find_labels(notation.text(column), names).astype(np.int64)


def _too_few(column: Column, found: list[str], wants: Wants) -> UsageError:
    noun = "value" if wants.values else "class"
    has = f"only one {noun}, {quoted(found[0])}" if found else "no labels"
    return UsageError(
        f"{column.origin}, column {quoted(column.name)} has {has}. "
        "A target needs at least two: label more nodes, or choose another --data.target."
    )

"""Keeps the labels of test rows from deciding what the model is."""

import difflib

import numpy as np

from datamodules.core.graph import Split
from datamodules.core.target_kinds import MAX_NUMBERED_CLASSES, known
from datamodules.core.wants import Wants
from datamodules.tables.columns.target import Target


def misspelt_classes(target: Target) -> list[tuple[int, int]]:
    """Each class of one row that reads like a common one, with that one.

    Drawn as a class of its own, it would move rows of every other class between the parts.
    """
    if not (names := target.class_names):
        return []
    sizes = np.bincount(target.values[target.labelled], minlength=len(names))
    common = [names[number] for number in np.argsort(-sizes)[:100] if sizes[number] >= 10]
    return [
        (number, names.index(close))
        for number in np.flatnonzero(sizes == 1)[:100].tolist()
        for close in difflib.get_close_matches(names[number], common, 1, 0.6)
    ]


def classes_without_test(target: Target, split: Split, wants: Wants) -> list[str] | None:
    """The classes that a single target has outside the test rows, or `None` for amounts."""
    if target.names or target.bounds is not None:
        return None
    values = np.delete(target.values, split.test)
    values = values[known(values)]
    if target.class_names:
        return [target.class_names[number] for number in np.flatnonzero(np.bincount(values))]
    if wants.values or (values % 1).any():
        return None
    distinct = np.unique(values)
    return [f"{n:.0f}" for n in distinct] if 1 < len(distinct) <= MAX_NUMBERED_CLASSES else None

"""Which nodes train, validate and test."""

import hashlib
from collections.abc import Collection
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.graph import Split
from datamodules.errors import UsageError
from datamodules.questions import ask
from datamodules.tables.columns.target import Target
from datamodules.tables.columns.values import GAPS, Notation
from datamodules.tables.files.table import Column, among, as_mask, quoted
from datamodules.tables.raw import RawTable

PART_NAMES = (["train", "training"], ["val", "valid", "validation", "dev"], ["test", "testing"])
_ANY_PART = [name for names in PART_NAMES for name in names]


def names_parts(text: pa.Array) -> bool:
    """Whether nearly all of these cells say train, val or test, and not all the same."""
    text = pc.utf8_lower(text.drop_null())
    counts = [int(among(text, names).sum()) for names in PART_NAMES]
    return sum(map(bool, counts)) > 1 and sum(counts) >= 0.95 * int((~among(text, GAPS)).sum())


def find(raw: RawTable, named: Collection[str]) -> list[str]:
    """The columns that hold a split, and have no role and are not `named` for one."""
    if (table := raw.table) is None:
        return []
    others = raw.taken.keys() | set(map(table.find, named))
    columns = (table.column(n) for n in range(len(table.columns)) if n not in others)
    return [
        column.name
        for column in columns
        if column.values.type == pa.string()
        and among(pc.utf8_lower(column.values.drop_null()[:1000]), _ANY_PART).any()
        and names_parts(raw.notation.text(column))
    ]


def check_repeats(split: Split, repeats: np.ndarray, column: Column) -> None:
    for earlier, later in combinations(split, 2):
        if len(twice := later[np.isin(repeats[later], repeats[earlier])]):
            first = earlier[repeats[earlier] == repeats[twice[0]]][0]
            ask(
                f"{column.origin}: column {quoted(column.name)} puts repeats of one graph in "
                f"different parts, such as rows {column.rows[first]} and {column.rows[twice[0]]}. "
                "Put them in one or, to test on graphs that training saw, set "
                "--data.group_repeats false."
            )
            return


def split_from_column(
    column: Column, target: Target | None, notation: Notation
) -> tuple[Split, np.ndarray]:
    """The split, and the nodes that are marked as held out, with a label or without."""
    text = pc.utf8_lower(notation.text(column))
    masks = [among(text, names) for names in PART_NAMES]
    column.refuse(
        as_mask(text.is_valid()) & ~np.any(masks, 0) & ~among(text, GAPS),
        "is not train, val or test. Use one of those, or empty the cell to leave the node out.",
    )
    held_out = np.flatnonzero(masks[1] | masks[2])
    if target is None:
        return Split(*map(np.flatnonzero, masks)), held_out
    labelled = target.labelled
    return Split(*(labelled[mask[labelled]] for mask in masks)), held_out


def check_training_part(split: Split, target: Target, origin: str) -> list[str]:
    """Refuse a training part that nothing can be learnt from, and remark on a weak one."""
    if len(split.train) == 0:
        raise UsageError(f"{origin} marks no labelled node as train. Mark some.")
    if target.class_names is None:
        labels = zip(target.names or (), target.label_classes or (), strict=False)
        return [
            f"  no training node has class {quoted(label)} in {quoted(name)}"
            for (name, classes), column in zip(labels, target.values[split.train].T, strict=False)
            for number, label in enumerate(classes)
            if number not in column
        ]
    sizes = np.bincount(target.values[split.train], minlength=len(target.class_names))
    if np.count_nonzero(sizes) == 1:
        raise UsageError(
            f"The training nodes of {origin} have only one class, "
            f"{quoted(target.class_names[sizes.argmax()])}. Add some of another class."
        )
    absent = [target.class_names[index] for index in np.flatnonzero(sizes == 0)[:10]]
    return [f"  no training node has class {', '.join(map(quoted, absent))}"] if absent else []


def in_own_order(rows: np.ndarray, repeats: np.ndarray | None, *ties: np.ndarray) -> np.ndarray:
    """In the order of their numbers in `repeats`, and then of `ties`, whatever the file's was."""
    if repeats is None:
        return rows
    columns = [column for each in (repeats, *ties) for column in np.atleast_2d(each[rows].T)]
    return rows[np.lexsort(columns[::-1])]


def label_digest(ids: pa.Array | None, target: Target, repeats: np.ndarray | None = None) -> str:
    """Identifies the labelled nodes and their labels, which are all that a random split uses."""
    labelled = in_own_order(target.labelled, repeats, target.values)
    named = (
        labelled.tobytes() if ids is None else "\0".join(ids.take(labelled).to_pylist()).encode()
    )
    digest = hashlib.sha256(named)
    digest.update(target.values[labelled].astype("<f4").tobytes())
    return digest.hexdigest()[:16]


def describe(split: Split, how: str, num_nodes: int) -> str:
    train, val, test = map(len, split)
    rest = num_nodes - train - val - test
    others = f"; {rest:,} more only pass messages and get predictions" if rest else ""
    return f"Split ({how}): {train:,} train, {val:,} val, {test:,} test{others}"

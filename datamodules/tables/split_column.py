"""Which nodes train, validate and test."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.graph import Split
from datamodules.errors import UsageError
from datamodules.tables.columns.target import Target
from datamodules.tables.columns.values import GAPS, Notation
from datamodules.tables.files.table import Column, among, as_mask, quoted

PART_NAMES = (["train", "training"], ["val", "valid", "validation", "dev"], ["test", "testing"])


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


def label_digest(ids: pa.Array | None, target: Target) -> str:
    """Identifies the labelled nodes and their labels, which are all that a random split uses."""
    labelled = target.labelled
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

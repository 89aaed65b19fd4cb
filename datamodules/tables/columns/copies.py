"""Refuses a column that gives the target away, as the training rows show."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import drift
from datamodules.errors import UsageError
from datamodules.questions import ask
from datamodules.tables.columns.values import GAPS, Notation
from datamodules.tables.files.table import Column, among, as_mask, quoted
from datamodules.tables.raw import RawTable

_SAMPLE = 5000
# With fewer rows to tell apart than this, a column may agree with the target by chance.
_EVIDENCE = 10
# A copy may be wrong on this share of the rows that the commonest class gets wrong.
_SLIPS = 0.02


def refuse_copies(raw: RawTable, kinds: dict[str, str], train: np.ndarray) -> None:
    """`kinds` has the kind of each feature column that the user did not name."""
    targets = [index for index, role in raw.taken.items() if role == "target"]
    if raw.table is None or not targets or not kinds:
        return
    sample = raw.table.taking(train[drift.spread_out(len(train), _SAMPLE)])
    truths = {}
    for target in map(sample.column, targets):
        amounts = raw.notation.kind(target) == "numeric"
        truths[target.name] = _ranks(target, raw.notation, amounts), amounts
    for name, kind in kinds.items():
        column = sample.column(sample.require(name, "a feature"))
        if kind in ("text", "vector"):
            cells = as_mask(column.values.is_valid()) - 1
        else:
            cells = _ranks(column, raw.notation, kind == "numeric")
        for target_name, (truth, amounts) in truths.items():
            known = truth >= 0
            if what := _telling(cells[known], truth[known], amounts and kind == "numeric"):
                ask(
                    f"{column.origin}: in the training rows, {what} {quoted(name)} give the target "
                    f"{quoted(target_name)} away. List the column in --data.ignore or, if it is "
                    "known before the target is, in --data.features with the other features. A "
                    "schema has the keys `ignore` and `features`."
                )


def _ranks(column: Column, notation: Notation, amounts: bool) -> np.ndarray:
    """Equal cells get one number, in the order of any amounts, and a gap gets -1."""
    values = None
    # A sample may be unclear where its whole column is not, and must not set a habit.
    with suppress(UsageError):
        if amounts:
            numbers = replace(notation, habits=dict(notation.habits)).numbers(column)
            values = pa.array(numbers, from_pandas=True)
    if values is None:
        values = pc.utf8_lower(notation.labels(column))
        values = pc.if_else(among(values, GAPS), None, values)
    ranks = pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int64)
    return np.where(as_mask(values.is_valid()), ranks - 1, -1)


def _telling(cells: np.ndarray, truth: np.ndarray, amounts: bool) -> str | None:
    """What it is about the column that says what the target is, if anything."""
    if len(truth) < 2 * _EVIDENCE:
        return None
    gaps = cells < 0
    # Gaps may mark one class of many, or one amount, such as no refund.
    for side in (gaps, ~gaps) if 0 < gaps.sum() < len(gaps) else ():
        if _decides(gaps, truth == np.bincount(truth[side]).argmax()):
            return "the empty cells of column"
    usual = cells == np.bincount(cells + 1).argmax() - 1
    if _decides(cells + 1, truth) or _decides(usual, truth):
        return "the values of column"
    cells, truth = cells[~gaps], truth[~gaps]
    if amounts and min(len(np.unique(cells)), len(np.unique(truth))) >= 2 * _EVIDENCE:
        agreement = pd.DataFrame({0: cells, 1: truth}).corr("spearman").iloc[0, 1]
        return "the values of column" if abs(agreement) > 0.9999 else None
    return None


def _decides(groups: np.ndarray, classes: np.ndarray) -> bool:
    """Whether nearly every row has its group's class, though groups are far fewer than rows."""
    count, groups = np.count_nonzero(np.bincount(groups)), groups.astype(np.int64)
    others = len(classes) - np.bincount(classes).max()
    if others < max(_EVIDENCE, 4 * count):
        return False
    pairs, sizes = np.unique(groups * _SAMPLE + classes, return_counts=True)
    np.maximum.at(right := np.zeros(groups.max() + 1, np.int64), pairs // _SAMPLE, sizes)
    return bool(len(classes) - right.sum() <= _SLIPS * others)

"""Feature columns: each one's role, what is fitted for it, and its numbers.

A column's plan is a dict of plain values, since checkpoints store it.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from datamodules.core.graph import Features
from datamodules.core.standardising import fit_numbers, standardised
from datamodules.errors import UsageError
from datamodules.tables.columns.text import encode_text, is_free_text
from datamodules.tables.columns.values import Notation, look_alikes
from datamodules.tables.columns.vectors import encode_vectors, fit_vectors, why_no_vectors
from datamodules.tables.files.limits import MAX_CATEGORIES
from datamodules.tables.files.table import (
    Column,
    among,
    as_mask,
    counted,
    matches,
    positions,
    quoted,
)
from datamodules.tables.split_column import PART_NAMES

Plan = dict[str, Any]

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|phone|zip|zipcode|postcode)$|^(index|unnamed: \d+|)$)"
    r"|[a-z]I[dD]$"
)
_OTHERWISE = ", or list the column in --data.categorical or --data.ignore"


def reason_to_omit(column: Column, notation: Notation) -> str | None:
    """Why a column that the user did not ask for is no feature, if it is none."""
    if pa.types.is_nested(column.values.type):
        return why_no_vectors(column)
    # Amounts with fractions are never identifiers, and there is no need to count them.
    if matches(column.values[:100].cast(pa.string()), r"^-?\d*\.\d*[1-9]\d*$").mean() > 0.5:
        return None
    text = notation.text(column).drop_null()
    distinct = pc.unique(text)
    if len(distinct) == 0:
        return "empty"
    parts = [name for names in PART_NAMES for name in names]
    if 1 < len(distinct) < 10 and among(pc.utf8_lower(distinct), parts).all():
        return "looks like a split, which --data.split_column would use"
    share = len(distinct) / len(text)
    if len(distinct) < 4 or share < (0.9 if len(distinct) <= 50 else 0.5):
        return None
    if _ID_NAME.search(column.name) or _is_code(distinct):
        return "looks like an identifier"
    if share == 1 and len(distinct) >= 20 and matches(distinct, r"^\d{1,18}$").all():
        low, high = pc.min_max(distinct.cast(pa.int64())).as_py().values()
        return "looks like an identifier" if high - low < len(distinct) else None
    if notation.kind(column) != "categorical":
        return None
    if is_free_text(distinct):
        return "looks like free text, which --data.text would use"
    return "looks like an identifier"


def fit_column(column: Column, train: np.ndarray, categorical: bool, notation: Notation) -> Plan:
    if pa.types.is_nested(column.values.type) and not categorical:
        return fit_vectors(column, train)
    kind = "categorical" if categorical else notation.kind(column)
    if kind == "numeric" and ((code := _is_code(column.values)) or _ID_NAME.search(column.name)):
        if not code:
            notation.numbers(column, _OTHERWISE)  # A name alone does not excuse a stray word.
        kind = kind if matches(column.text, r"[.,]\d*[1-9]").any() else "categorical"
    if kind != "categorical":
        values = _numbers(column, kind, notation, _OTHERWISE)
        return {"name": column.name, "kind": kind} | fit_numbers(values[train])
    labels = notation.labels(column).take(train)
    categories = pc.unique(labels.drop_null()).sort()
    if len(categories) > MAX_CATEGORIES:
        raise UsageError(
            f"{column.origin}, column {quoted(column.name)} has {len(categories):,} categories, "
            f"and the limit is {MAX_CATEGORIES:,}. Merge rare ones, or list it in --data.ignore."
        )
    plan = {"categories": categories.to_pylist(), "gaps": labels.null_count > 0}
    return {"name": column.name, "kind": kind} | plan


def encode_column(column: Column, plan: Plan, notation: Notation) -> tuple[Features, str]:
    """The column's features, and a description of its role."""
    if plan["kind"] == "vector":
        return encode_vectors(column, plan)
    if plan["kind"] == "text":
        return encode_text(column, plan, notation)
    if plan["kind"] != "categorical":
        values = _numbers(column, plan["kind"], notation)
        role = plan["kind"]
        if missing := int(np.isnan(values).sum()):
            role += f", {missing:,} missing (filled with the training median)"
        if not plan["std"]:
            role += ", constant in training"
        return standardised(values, plan), role

    labels, size = notation.labels(column), len(plan["categories"])
    codes, gaps = positions(labels, plan["categories"]), as_mask(labels.is_null())
    role = f"categorical, {size:,} {'category' if size == 1 else 'categories'}"
    if remark := look_alikes(plan["categories"]):
        role += f" ({remark})"
    if gaps.any():
        role += f", {gaps.sum():,} missing"
    if (unseen := np.flatnonzero((codes < 0) & ~gaps)).size:
        example = quoted(labels[int(unseen[0])])
        role += f", {counted(len(unseen), 'value')} unseen in training (such as {example})"
    if plan["gaps"]:
        codes = np.where(gaps, size, codes)
    has = codes >= 0
    indptr = np.concatenate([[0], np.cumsum(has)])
    one_hot = (np.ones(indptr[-1], np.float32), codes[has], indptr)
    return scipy.sparse.csr_array(one_hot, (len(codes), size + plan["gaps"])), role


def _numbers(column: Column, kind: str, notation: Notation, otherwise: str = "") -> np.ndarray:
    if kind == "numeric":
        return notation.numbers(column, otherwise)
    return notation.truths(column) if kind == "boolean" else notation.days(column)


def _is_code(values: pa.Array) -> bool:
    """Digits of one length that keep their leading zeros, as postcodes do."""
    if values.type != pa.string() or not pc.any(pc.starts_with(values, "0")).as_py():
        return False
    low, high = pc.min_max(pc.binary_length(values)).as_py().values()
    return low == high > 2 and pc.all(pc.ascii_is_decimal(values)).as_py()

"""Which of a table's columns are features, and of what kind."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.tables.columns.numbers import OTHERWISE
from datamodules.tables.columns.text import is_free_text
from datamodules.tables.columns.values import Notation
from datamodules.tables.columns.vectors import why_no_vectors
from datamodules.tables.files.table import Column, matches, quoted
from datamodules.tables.raw import RawTable
from datamodules.tables.split_column import names_parts

IGNORED, NOT_CHOSEN = "in --data.ignore", "not in --data.features"
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|phone|zip|zipcode|postcode)$|^(index|unnamed: \d+|)$)"
    r"|[a-z]I[dD]$"
)


@dataclass(frozen=True)
class Choice:
    """The columns that the user named. `features` is `None` to take all that suit."""

    features: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()

    @property
    def named(self) -> list[str]:
        return [*(self.features or ()), *self.ignore, *self.categorical, *self.text]

    def only(self, keep: Callable[[str], bool]) -> "Choice":
        """Where the names are spread over several tables, those of one."""
        features = None if self.features is None else list(filter(keep, self.features))
        others = self.ignore, self.categorical, self.text
        return Choice(features, *(list(filter(keep, names)) for names in others))

    def among(self, raw: RawTable) -> tuple[list[tuple[Column, str | None]], dict[str, str]]:
        """The features, each with any kind that the user gave it, and why others are left out."""
        if (table := raw.table) is None:
            return [], {}
        features = {table.require(name, "--data.features") for name in self.features or ()}
        ignored = {table.require(name, "--data.ignore") for name in self.ignore}
        categorical = {table.require(name, "--data.categorical") for name in self.categorical}
        text = {table.require(name, "--data.text") for name in self.text}
        for index in text & categorical:
            raise UsageError(
                f"Column {quoted(table.column(index).name)} is in --data.text and in "
                "--data.categorical. Remove it from one."
            )
        for index in (features | text) & raw.taken.keys():
            flag = "--data.text" if index in text else "--data.features"
            raise UsageError(
                f"Column {quoted(table.column(index).name)} is the {raw.taken[index]}, so it "
                f"cannot be a feature. Remove it from {flag}."
            )
        kinds = dict.fromkeys(categorical, "categorical") | dict.fromkeys(text, "text")
        chosen, omitted = [], {}
        for index in range(len(table.columns)):
            if index in raw.taken:
                continue
            column, reason = table.column(index), None
            if index in ignored:
                reason = IGNORED
            elif self.features is not None and index not in features | text:
                reason = NOT_CHOSEN
            elif index not in features and index not in kinds:
                reason = _reason_to_omit(column, raw.notation)
            if reason:
                omitted[column.name] = reason
            else:
                table.find(column.name)  # Refuses a name that two columns share.
                chosen.append((column, kinds.get(index)))
        return chosen, omitted


def kind_of(column: Column, notation: Notation) -> str:
    """By its cells, except that whole numbers which are codes count as categories."""
    if pa.types.is_nested(column.values.type):
        return "vector"
    kind = notation.kind(column)
    if kind == "numeric" and ((code := _is_code(column.values)) or _ID_NAME.search(column.name)):
        if not code:
            notation.numbers(column, OTHERWISE)  # A name alone does not excuse a stray word.
        return kind if matches(column.text, r"[.,]\d*[1-9]").any() else "categorical"
    return kind


def _reason_to_omit(column: Column, notation: Notation) -> str | None:
    """Why a column that the user did not ask for is no feature, if it is none."""
    if pa.types.is_nested(column.values.type):
        return why_no_vectors(column)
    if pa.types.is_temporal(column.values.type):
        return "empty" if column.values.null_count == len(column.values) else None
    # Amounts with fractions are never identifiers, and there is no need to count them.
    if matches(column.values[:100].cast(pa.string()), r"^-?\d*[.,]\d*[1-9]\d*$").mean() > 0.5:
        return None
    text = notation.text(column).drop_null()
    distinct = pc.unique(text)
    if len(distinct) == 0:
        return "empty"
    if names_parts(distinct):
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


def _is_code(values: pa.Array) -> bool:
    """Digits of one length that keep their leading zeros, as postcodes do."""
    if values.type != pa.string() or not pc.any(pc.starts_with(values, "0")).as_py():
        return False
    low, high = pc.min_max(pc.binary_length(values)).as_py().values()
    return low == high > 2 and pc.all(pc.ascii_is_decimal(values)).as_py()

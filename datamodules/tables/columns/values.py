"""Reads a column's cells as numbers, truth values, dates or labels, or says which cell is not."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core import pieces
from datamodules.errors import UsageError
from datamodules.tables.columns import dates
from datamodules.tables.columns.spellings import canonical
from datamodules.tables.files.limits import MAX_NUMBER
from datamodules.tables.files.spool import by_piece
from datamodules.tables.files.table import (
    NO_TEXT,
    Column,
    among,
    as_mask,
    folded,
    matches,
    positions,
)

#: Missing values among numbers, truth values and dates.
GAPS = ["na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "?"]
_TRUE, _FALSE = ["true", "yes", "t", "y"], ["false", "no", "f", "n"]

_PLAIN_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_ANY_NUMBER = (
    r"(?i)^['(]?[-+−]?(\p{Sc}\pZ?)?[-+−]?"
    r"((\d+|\d{1,3}(,\d\d)*([,.'’_\pZ]\d{3})+)([.,]\d*)?|[.,]\d+|inf|infinity)(e[-+]?\d+)?"
    r"(\pZ?[%\p{Sc}])?[-)]?$"
)
# `12,50 EUR`, `EUR 12.50`, `R$ 39`. A whole number before a word is as often a category.
_FRACTION = r"\d[\d,.'’\pZ]*[.,]\d+"
_AMOUNT = (
    rf"^[-+−]?({_FRACTION}\pZ\pL+\.?|[A-Z]{{3}}\pZ{_FRACTION}|[A-Z]{{1,3}}\p{{Sc}}\pZ?[\d,.]+)$"
)
_COUNT = r"^[-+−]?\d+\pZ\pL+\.?$"
_MAX_COUNTED_CATEGORIES = 20
_YEAR_1000, _YEAR_2000, _YEAR_2041 = np.array(["1000", "2000", "2041"], "M8[D]").astype(int)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_ANY_DATE = (
    rf"(?i)^(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})($|[T ,])"
)
_SAMPLE = 1000
#: The decimal marks with the marks between thousands that go with them.
_MARKS = [(".", ","), (",", "."), *((decimal, mark) for mark in " '’" for decimal in ".,")]


@dataclass(frozen=True)
class Notation:
    """How the user's files write values. What is `None` follows from each column's cells.

    Attributes:
        habits: What those have shown, such as that a column's days come first. A model stores
            them, and they decide wherever the cells of a later file cannot.
    """

    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()
    habits: dict[str, str] = field(default_factory=dict, compare=False)

    def text(self, column: Column) -> pa.ChunkedArray:
        text = column.text
        if not self.missing:
            return text
        if not re.search(r"(?i)\d|true|false|yes|no|[^ -~]", " ".join(self.missing)):
            return _emptied(text, among(text, list(self.missing)))  # One spelling each.
        missing = canonical(pa.array(self.missing))
        return _emptied(text, by_piece(lambda part: among(canonical(part), missing), text))

    def labels(self, column: Column) -> pa.ChunkedArray:
        """Text in which `1.0` is `1` and `TRUE` is `true`, since tools differ on those."""
        return by_piece(canonical, self.text(column))

    def kind(self, column: Column) -> str:
        """numeric, boolean, date or categorical, by what most cells look like.

        A few odd cells do not change the kind, so reading the column then refuses them.
        """
        if _has_times(column):
            return "date"
        if _has_numbers(column) and not re.fullmatch(r"(%\w)+", self.date_format or ""):
            return "numeric"
        if not self.missing and not self.date_format and _plain_numbers(column) is not None:
            return "numeric"
        tally = pc.value_counts(self._without_gaps(column).drop_null())
        distinct, counts = tally.field("values"), tally.field("counts").to_numpy()
        if len(distinct) == 0:
            return "categorical"
        if among(pc.utf8_lower(distinct), _TRUE + _FALSE).all():
            return "boolean"

        def mostly(mask: np.ndarray) -> bool:
            return mask.mean() > 0.5 or counts[mask].sum() >= counts.sum() / 2

        if self.date_format and mostly(~np.isnan(dates.formatted_days(distinct, self.date_format))):
            return "date"
        numbers = matches(distinct, f"{_AMOUNT}|{_ANY_NUMBER}")
        if len(distinct) > _MAX_COUNTED_CATEGORIES:
            numbers |= matches(distinct, _COUNT)
        if mostly(numbers):
            return "numeric"
        dated = mostly(matches(distinct, _ANY_DATE)) or _are_dates(distinct[:_SAMPLE])
        return "date" if dated else "categorical"

    def numbers(self, column: Column, otherwise: str = "") -> np.ndarray:
        """Floats, with NaN for missing values. `otherwise` is a further remedy to offer."""
        numbers: np.ndarray | None
        if _has_numbers(column) and not self.missing:
            numbers = _floats(column.values)
        elif (
            self.missing
            or "," in (self.decimal, column.decimal, self.habits.get(_key(column)))
            or ((numbers := _plain_numbers(column)) is None)
        ):
            text = self._without_gaps(column)
            if not _has_numbers(column):
                text = self._in_plain_notation(column, text)
            bad = as_mask(text.is_valid()) & ~matches(text, _PLAIN_NUMBER)
            column.refuse(
                bad & matches(column.text, f"{_AMOUNT}|{_COUNT}|{_ANY_NUMBER}")
                if bad.any()
                else bad,
                "is not a plain number. Name the marks with --data.decimal and --data.thousands, "
                f"or remove the units and symbols{otherwise}.",
            )
            column.refuse(
                bad, f"is not a number. Correct it, or list it in --data.missing{otherwise}."
            )
            numbers = _floats(text)
        column.refuse(
            (numbers > MAX_NUMBER) | (numbers < -MAX_NUMBER),
            "is infinite or too large. Correct it, or empty the cell to mark it as missing.",
        )
        settled = self.thousands or self.decimal == "," or _key(column) in self.habits
        if not _has_numbers(column) and not settled:
            _refuse_points_that_may_group(column, numbers)
        return numbers

    def truths(self, column: Column) -> np.ndarray:
        """1, 0 or NaN."""
        text = pc.utf8_lower(canonical(self._without_gaps(column)))
        true, false = among(text, [*_TRUE, "1"]), among(text, [*_FALSE, "0"])
        column.refuse(
            as_mask(text.is_valid()) & ~true & ~false,
            "is neither true nor false. Correct it, or list it in --data.missing.",
        )
        return np.where(true | false, true, np.nan)

    def days(
        self, column: Column, otherwise: str = ", or list the column in --data.ignore"
    ) -> np.ndarray:
        """Days since 1970 in UTC, with NaN for missing values."""
        typed = _has_times(column) and not any(gap[:1].isdigit() for gap in self.missing)
        text = column.values if typed else self._without_gaps(column)
        if (typed or not self.date_format) and (days := dates.iso_days(text)) is not None:
            return days
        distinct = pc.unique(text)
        rows, days = positions(text, distinct), np.full(len(distinct), np.nan)
        if self.date_format:
            days = dates.formatted_days(distinct, self.date_format).copy()
            column.refuse(
                ((days < _YEAR_1000) & ~matches(distinct, r"(^|\D)0\d{3}"))[rows],
                f"has a short year, but --data.date_format {self.date_format} expects four digits. "
                "Write the years in full, or use %y for two.",
            )
        # Beside a given format, only dates that start with their year are in no doubt.
        unread = np.isnan(days) & matches(distinct, r"^\d{4}\D" if self.date_format else "")
        if unread.any():
            days[unread] = self._inferred_days(column, distinct.filter(unread))
        if (bad := np.isnan(days) & as_mask(distinct.is_valid())).any():
            column.refuse(
                (bad & matches(distinct, dates.AMBIGUOUS_ZONE))[rows],
                "names a zone that several places use. Write its offset, such as +01:00, or put "
                "the name in --data.date_format to read the times as they stand.",
            )
            column.refuse(
                bad[rows],
                "is not a date such as 2024-12-31, or not written like the others. Correct it, or "
                f"give the format in strptime's codes with --data.date_format{otherwise}.",
            )
        return days[rows]

    def _inferred_days(self, column: Column, distinct: pa.Array) -> np.ndarray:
        """In the order of day, month and year that fits most cells."""
        habit = self.habits.get(key := _key(column))
        found, short = dates.readings(distinct, habit)
        most = max(np.isfinite(days).sum() for days in found.values())
        fitting = {order: days for order, days in found.items() if np.isfinite(days).sum() == most}
        order, *others = fitting
        # One mistyped cell must not turn a whole file round.
        if habit in found and np.isfinite(found[habit]).sum() >= 0.8 * most:
            order, others = habit, []
        days = found[order]
        for other in others:
            column.refuse(
                among(column.text, distinct.filter(np.abs(days - fitting[other]) > 0)),
                f"could be {order} or {other}. Give the format with --data.date_format, such as "
                "%d/%m/%Y or %m/%d/%Y.",
            )
        if len(found) > 1 and not others:
            self.habits[key] = order
        if (short & (days < _YEAR_2000)).any():
            self.habits[f"{key} century"] = "1900"
        if f"{key} century" not in self.habits:
            column.refuse(
                among(column.text, distinct.filter(short & (days >= _YEAR_2041))),
                "could be in either century. Write the years in full or, if they are after 2000, "
                "give --data.date_format with %y.",
            )
        return np.where(short & (days >= _YEAR_2041), days - 36525, days)

    def _without_gaps(self, column: Column) -> pa.ChunkedArray:
        text = self.text(column)

        def are_gaps(part: pa.ChunkedArray) -> np.ndarray:
            if (pc.min(pc.binary_length(part)).as_py() or 0) > max(map(len, GAPS)):
                return np.zeros(len(part), bool)
            return among(pc.utf8_lower(part), GAPS)

        return _emptied(text, by_piece(are_gaps, text))

    def _without_currency(self, column: Column, text: pa.ChunkedArray) -> pa.ChunkedArray:
        """A sign such as `$` goes, if no other stands in the column now or did in training."""
        if not (priced := matches(text, r"\p{Sc}")).any():
            return text
        sign = pc.replace_substring_regex(text.filter(priced)[:1], r"\P{Sc}", "")[0].as_py()
        sign = self.habits.setdefault(f"{_key(column)} currency", sign[0])
        return pc.replace_substring_regex(text, rf"^([-+]?)[{sign}]\pZ?|\pZ?[{sign}]$", r"\1")

    def _in_plain_notation(self, column: Column, text: pa.ChunkedArray) -> pa.ChunkedArray:
        if not pc.all(pc.string_is_ascii(text)).as_py():
            wide = matches(text, "[\uff10-\uff19]")
            text = pc.replace_substring(
                pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text), "−", "-"
            )
        text = self._without_currency(column, text)
        if self.decimal or self.thousands:
            decimal = self.decimal or ("," if self.thousands == "." else ".")
            return _without_marks(text, decimal, self.thousands)
        key = _key(column)
        usual, habit = column.decimal or self.habits.get(key), self.habits.get(key)
        if "," not in (usual, habit) and not matches(text, r"\d[,'’\pZ]\d|^-?,\d|\..*\.").any():
            return text
        found = [(marks[0], _without_marks(text, *marks, strictly=True)) for marks in _MARKS]
        fits = [matches(plain, _PLAIN_NUMBER) for _, plain in found]
        most = max(fit.sum() for fit in fits)
        best = [each for each, fit in zip(found, fits, strict=True) if fit.sum() == most]
        (decimal, plain), *others = [each for each in best if each[0] == usual] or best
        if all(plain.equals(other) for _, other in others):
            if not plain.equals(text):
                self.habits[key] = decimal
            return plain
        for _, other in others if most == len(text) - text.null_count else ():
            column.refuse(
                as_mask(pc.not_equal(plain, other)),
                "could have decimals or thousands. Set --data.decimal ',' if the comma marks "
                "decimals, or --data.thousands ',' if it stands between thousands.",
            )
        return plain


def _key(column: Column) -> str:
    return f"{column.role}.{folded(column.name)}"


def _emptied(text: pa.ChunkedArray, mask: np.ndarray) -> pa.ChunkedArray:
    if not mask.any():
        return text
    return by_piece(lambda part, own: pc.if_else(own, NO_TEXT, part), text, mask)


def _floats(cells: pa.ChunkedArray) -> np.ndarray:
    return by_piece(lambda part: part.cast(pa.float64(), safe=False).to_numpy(), cells)


def _without_marks(
    text: pa.Array, decimal: str, thousands: str | None, strictly: bool = False
) -> pa.Array:
    """`strictly`: a number that starts with 0 has no thousands."""

    def plain(part: pa.Array) -> pa.Array:
        if thousands:
            mark = r"\pZ" if thousands.isspace() else f"[{thousands}]"
            first = "1-9" if strictly else "0-9"
            groups = rf"[{first}]\d{{0,2}}({mark}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"  # Or India's.
            grouped = matches(part, rf"^[+-]?({groups})([{decimal}]\d*)?$")
            part = pc.if_else(grouped, pc.replace_substring_regex(part, mark, ""), part)
        if decimal == ",":
            # A point that is left over could mean thousands, so it must not pass as a decimal.
            part = pc.replace_substring(pc.replace_substring(part, ".", "?"), ",", ".")
        return part

    return by_piece(plain, text)


def _plain_numbers(column: Column) -> np.ndarray | None:
    """The quick way, if there are numbers and nothing else."""
    try:
        if len(text := column.text) > _SAMPLE:
            text[:10].cast(pa.float64())  # A failure is slow, and takes longer with each cell.
        values = _floats(text)
    except pa.ArrowInvalid:
        return None
    return values if np.isfinite(values).any() else None


def _are_dates(distinct: pa.Array) -> bool:
    """Rarer spellings count only if they make dates. A few such as 1.2.10 are versions."""
    if matches(distinct, r"\d\D+\d").mean() < 0.9 or (
        len(distinct) <= _MAX_COUNTED_CATEGORIES and matches(distinct, r"^\d\.").any()
    ):
        return False
    return any(np.isfinite(days).mean() > 0.9 for days in dates.readings(distinct)[0].values())


def _refuse_points_that_may_group(column: Column, numbers: np.ndarray) -> None:
    """Among cells such as `998` and `1.963`, a decimal point would upset the values' order."""
    fractions, greatest = False, 0.0
    for rows in pieces.slices(len(numbers)):
        sizes = np.abs(numbers[rows][~np.isnan(numbers[rows])])
        whole = sizes == sizes.round()
        fractions, greatest = fractions or not whole.all(), sizes[whole].max(initial=greatest)
    if not fractions or not 10 <= greatest < 1000:
        return
    grouped = matches(column.text, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")
    bare = matches(column.text, r"^[+-]?\d+$")
    if (grouped | bare | np.isnan(numbers)).all() and (np.abs(numbers[bare]) >= 10).any():
        column.refuse(
            grouped,
            "could have a point between thousands. If so, set --data.thousands '.' and "
            "--data.decimal ','. If it is a decimal point, set --data.thousands ','.",
        )


def _has_times(column: Column) -> bool:
    return pa.types.is_timestamp(column.values.type) or pa.types.is_date(column.values.type)


def _has_numbers(column: Column) -> bool:
    return pa.types.is_integer(column.values.type) or pa.types.is_floating(column.values.type)


def check_marks(decimal: str | None, thousands: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise UsageError(f"--data.decimal must be '.' or ',', not {decimal!r}.")
    if thousands not in (None, ",", ".", " ", "'", "’", "_") or thousands == (decimal or ""):
        raise UsageError(
            f"--data.thousands must be a comma, point, space, apostrophe or underscore, and "
            f"differ from --data.decimal, so it cannot be {thousands!r}."
        )

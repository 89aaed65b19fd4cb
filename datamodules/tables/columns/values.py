"""Reads a column's cells as numbers, truth values, dates or labels, or says which cell is not."""

import unicodedata
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.tables.files.limits import MAX_NUMBER
from datamodules.tables.files.reader import connect, fetch
from datamodules.tables.files.table import NO_TEXT, Column, among, as_mask, matches, quoted

#: Missing values among numbers, truth values and dates. Among other text they are text.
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
_ISO_DATE = r"^\d{4}[-/]\d\d?[-/]\d\d?($|[T ])"
_YEAR_1000 = np.datetime64("1000-01-01").astype(int)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_ANY_DATE = (
    rf"(?i)^(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})($|[T ,])"
)


@dataclass(frozen=True)
class Notation:
    """How the user's files write values."""

    decimal: str = "."
    thousands: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()

    def text(self, column: Column) -> pa.ChunkedArray:
        text = column.text
        if not self.missing:
            return text
        return pc.if_else(among(canonical(text), canonical(pa.array(self.missing))), NO_TEXT, text)

    def labels(self, column: Column) -> pa.ChunkedArray:
        """Text in which `1.0` is `1` and `TRUE` is `true`, since tools differ on those."""
        return canonical(self.text(column))

    def kind(self, column: Column) -> str:
        """numeric, boolean, date or categorical, by what most cells look like.

        A few odd cells do not change the kind, so reading the column then refuses them.
        """
        if _has_numbers(column):
            return "numeric"
        tally = pc.value_counts(self._without_gaps(column).drop_null())
        distinct, counts = tally.field("values"), tally.field("counts").to_numpy()
        if len(distinct) == 0:
            return "categorical"
        if among(pc.utf8_lower(distinct), _TRUE + _FALSE).all():
            return "boolean"

        def mostly(mask: np.ndarray) -> bool:
            return mask.mean() > 0.5 or counts[mask].sum() >= counts.sum() / 2

        if self.date_format and mostly(~np.isnan(self._days(distinct))):
            return "date"
        numbers = matches(distinct, f"{_AMOUNT}|{_ANY_NUMBER}")
        if len(distinct) > _MAX_COUNTED_CATEGORIES:
            numbers |= matches(distinct, _COUNT)
        if mostly(numbers):
            return "numeric"
        return "date" if mostly(matches(distinct, _ANY_DATE)) else "categorical"

    def numbers(self, column: Column, otherwise: str = "") -> np.ndarray:
        """Floats, with NaN for missing values. `otherwise` is a further remedy to offer."""
        if _has_numbers(column) and not self.missing:
            values = column.values.cast(pa.float64(), safe=False)
        else:
            text = self._without_gaps(column)
            if not _has_numbers(column):
                text = self._in_plain_notation(text)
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
            values = text.cast(pa.float64())
        numbers = values.to_numpy()
        column.refuse(
            np.abs(numbers) > MAX_NUMBER,
            "is infinite or too large. Correct it, or empty the cell to mark it as missing.",
        )
        if not _has_numbers(column) and self.decimal == "." and not self.thousands:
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
        text = self._without_gaps(column)
        days = self._days(text)
        column.refuse(
            as_mask(text.is_valid()) & np.isnan(days),
            "is not a date such as 2024-12-31. Correct it, or give the format (for example "
            f"--data.date_format %d/%m/%Y){otherwise}.",
        )
        if (early := days < _YEAR_1000).any():
            column.refuse(
                early & ~matches(text, r"(^|\D)0\d{3}"),
                f"has a short year, but --data.date_format {self.date_format} expects four digits. "
                "Write the years in full, or use %y for two.",
            )
        return days

    def _days(self, text: pa.Array) -> np.ndarray:
        iso = "CASE WHEN regexp_matches(text, $iso) THEN TRY_CAST(text AS TIMESTAMPTZ) END"
        given, parameters = "NULL", {"iso": _ISO_DATE}
        if self.date_format:
            given, parameters["format"] = "try_strptime(text, $format)", self.date_format
        with connect() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            connection.register("cells", pa.table({"text": text}))
            query = f"SELECT epoch(coalesce({given}, {iso})) / 86400 FROM cells"
            try:
                return fetch(connection, query, parameters)[0].to_numpy()
            except duckdb.InvalidInputException:
                raise UsageError(
                    f"--data.date_format cannot be {self.date_format!r}. "
                    "Use strptime's codes, as in %d/%m/%Y."
                ) from None

    def _without_gaps(self, column: Column) -> pa.ChunkedArray:
        text = self.text(column)
        return pc.if_else(among(pc.utf8_lower(text), GAPS), NO_TEXT, text)

    def _in_plain_notation(self, text: pa.ChunkedArray) -> pa.ChunkedArray:
        if self.thousands:
            mark = r"\pZ" if self.thousands.isspace() else f"[{self.thousands}]"
            grouped = matches(text, rf"^[+-]?\d{{1,3}}({mark}\d{{3}})+([{self.decimal}]\d*)?$")
            text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
        if self.decimal == ",":
            # A point that is left over could mean thousands, so it must not pass as a decimal.
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        return text


def _refuse_points_that_may_group(column: Column, numbers: np.ndarray) -> None:
    """Among cells such as `998` and `1.963`, a decimal point would upset the values' order."""
    sizes = np.abs(numbers[~np.isnan(numbers)])
    whole = sizes == sizes.round()
    if whole.all() or not 10 <= sizes[whole].max(initial=0) < 1000:
        return
    grouped = matches(column.text, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")
    bare = matches(column.text, r"^[+-]?\d+$")
    if (grouped | bare | np.isnan(numbers)).all() and (np.abs(numbers[bare]) >= 10).any():
        column.refuse(
            grouped,
            "could have a point between thousands. If so, set --data.thousands '.' and "
            "--data.decimal ','. If it is a decimal point, set --data.thousands ','.",
        )


def canonical(labels: pa.Array) -> pa.Array:
    labels = pc.replace_substring_regex(labels, r"^(-?\d+)\.0+$", r"\1")
    labels = pc.utf8_normalize(labels, "NFC")
    lower = pc.utf8_lower(labels)
    return pc.if_else(among(lower, ["true", "false", "yes", "no"]), lower, labels)


def look_alikes(labels: list[str]) -> str | None:
    """A remark on the first two labels that differ only in case, width or a final point."""
    seen: dict[str, str] = {}
    for label in labels:
        first = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if first != label:
            return f"{quoted(first)} and {quoted(label)} count as different"
    return None


def _has_numbers(column: Column) -> bool:
    return pa.types.is_integer(column.values.type) or pa.types.is_floating(column.values.type)


def check_marks(decimal: str, thousands: str | None) -> None:
    if decimal not in (".", ","):
        raise UsageError(f"--data.decimal must be '.' or ',', not {decimal!r}.")
    if thousands not in (None, ",", ".", " ", "'", "’", "_") or thousands == decimal:
        raise UsageError(
            f"--data.thousands must be a comma, point, space, apostrophe or underscore, and "
            f"differ from --data.decimal, so it cannot be {thousands!r}."
        )

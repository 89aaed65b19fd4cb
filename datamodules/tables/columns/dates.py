"""Dates and times as people and programs write them, as days since 1970 in UTC."""

import re
from contextlib import suppress
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.tables.files.reader import connect, fetch
from datamodules.tables.files.spool import by_piece
from datamodules.tables.files.table import NO_TEXT, among, as_mask, matches, positions

#: The places of the year, the month and the day among a date's three numbers.
ORDERS = {"day first": (2, 1, 0), "month first": (2, 0, 1), "year first": (0, 1, 2)}

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_GAP = r"(?:st|nd|rd|th)?(?: of)?[-/., 年月]+"
_DATE = (
    rf"(?i)^{_WEEKDAY}(?P<a>\d{{4}}|\d\d?|{_MONTH}){_GAP}(?P<b>\d\d?|{_MONTH}){_GAP}"
    r"(?P<c>\d{4}|\d\d?)[.日]?(?:(?:T|,? +(?:at )?)(?P<hour>\d\d?)"
    r"(?P<rest>(?::\d\d){0,2}(?:[.,]\d+)?)\pZ?(?:(?P<half>[ap])\.?m\b\.?)?)? *(?P<zone>.*)$"
)
# `date` and C's ctime put the year last: Wed Oct 10 20:19:24 UTC 2018.
_YEAR_LAST = rf"(?i)^({_WEEKDAY}{_MONTH} +\d\d?) (\d\d:.*) (\d{{4}})$"
_OFFSET = r"(?i)^(?:UTC|GMT)? ?([-+])(\d\d?):?(\d\d)?(?: \(.*\)| [A-Z]+)?$"
# Hours ahead of UTC. BST, IST, CST and AST are not here, since each means several zones.
_ZONES = {"": 0, "Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2}
_ZONES |= {"EET": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10}
_ZONES |= {"AEDT": 11, "NZST": 12, "NZDT": 13, "EDT": -4, "EST": -5, "CDT": -5, "MDT": -6}
_ZONES |= {"MST": -7, "PDT": -7, "PST": -8}
AMBIGUOUS_ZONE = r"^[^+]*[\d ](BST|IST|CST|AST|GST|SST|AMT|ACT|ECT)\b"


def iso_days(cells: pa.Array) -> np.ndarray | None:
    """The quick way, if the cells are typed or all in ISO 8601."""

    def days(zone: str | None, part: pa.Array) -> np.ndarray:
        stamps = part.cast(pa.timestamp("us", zone), safe=False)
        return stamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6 / 86400

    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            days(zone, cells[:100])  # A failure takes longer with each cell.
            return by_piece(partial(days, zone), cells)
    return None


def formatted_days(text: pa.Array, date_format: str) -> np.ndarray:
    """NaN for a cell that is not in this strptime format."""
    if date_format == "%s":
        seconds = pc.if_else(matches(text, r"^\d{9,10}(\.\d*)?$"), text, NO_TEXT)
        return seconds.cast(pa.float64()).to_numpy(zero_copy_only=False) / 86400
    if "%Z" in date_format:
        text = pc.if_else(matches(text, AMBIGUOUS_ZONE), NO_TEXT, text)
    try:
        return _computed("try_strptime(text, $format)", text, {"format": date_format})
    except duckdb.InvalidInputException:
        raise UsageError(
            f"--data.date_format cannot be {date_format!r}. Use strptime's codes, as in %d/%m/%Y."
        ) from None


def readings(text: pa.Array, habit: str | None = None) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The days under each order that the cells may be in, and each year if it has two digits.

    A day is NaN where its cell is no date in that order. Short years count from 1969 to 2068.
    """
    parts = pc.extract_regex(pc.replace_substring_regex(text, _YEAR_LAST, r"\1 \3 \2"), _DATE)
    fields = [pc.struct_field(parts, name).fill_null("") for name in "abc"]
    named = [positions(pc.utf8_lower(pc.utf8_slice_codeunits(f, 0, 3)), _MONTHS) for f in fields]
    numbers = np.where(np.array(named) < 0, list(map(_whole, fields)), np.array(named) + 1)
    widths = np.array([pc.binary_length(field).to_numpy() for field in fields])
    year_first = (widths[0] == 4) & (named[0] < 0)
    free = ~year_first & (named[0] < 0) & (widths[0] > 0)
    # Years are the numbers that vary least, so 29.08.21 among its like is not in 2029.
    short = free & (widths[0] == 2) & (widths[2] < 4) & (named[1] < 0)
    may_lead = habit == "year first" or len({*numbers[0, short]}) < len({*numbers[2, short]})
    clock, zone = _clock(parts), pc.struct_field(parts, "zone").fill_null("")
    found = {}
    for order, usual in list(ORDERS.items())[: 2 + may_lead if free.any() else 1]:
        places = np.tile(np.array(usual)[:, None], len(text))
        if order == "month first":
            places[:, named[1] >= 0] = np.array(ORDERS["day first"])[:, None]
        places[:, named[0] >= 0] = np.array(ORDERS["month first"])[:, None]
        places[:, year_first] = np.array(ORDERS["year first"])[:, None]
        year, month, day = np.take_along_axis(numbers, places, 0)
        digits = np.take_along_axis(widths, places, 0)[0]
        year = np.where(digits == 2, (year + 31) % 100 + 1969, year)
        date = (pa.array(each).cast(pa.string()) for each in (year, month, day))
        stamps = pc.binary_join_element_wise(pc.binary_join_element_wise(*date, "-"), clock, " ")
        found[order] = _in_zone(pc.if_else(digits > 1, stamps, NO_TEXT), zone)
    return found, ~year_first & (widths[2] < 4)


def _whole(digits: pa.Array) -> np.ndarray:
    return pc.if_else(pc.ascii_is_decimal(digits), digits, "0").cast(pa.int64()).to_numpy()


def _clock(parts: pa.Array) -> pa.Array:
    """The time of day on a clock of 24 hours, to the second."""
    hour, rest, half = (pc.struct_field(parts, n).fill_null("") for n in ("hour", "rest", "half"))
    hours, half = _whole(hour), pc.utf8_lower(half)
    hours = np.where(among(half, ["a", "p"]) & (hours <= 12), hours % 12, hours)
    hours = hours + 12 * (among(half, ["p"]) & (hours < 12))
    rest = pc.replace_substring_regex(pc.replace_substring(rest, ",", "."), r"^(:\d\d)$", r"\1:00")
    rest = pc.if_else(pc.equal(rest, ""), ":00:00", rest)
    return pc.binary_join_element_wise(pa.array(hours).cast(pa.string()), rest, "")


def _in_zone(stamps: pa.Array, zones: pa.Array) -> np.ndarray:
    coded = pc.dictionary_encode(zones)
    spelt = pa.array(list(map(_zone, coded.dictionary.to_pylist())), pa.string())
    stamps = pc.binary_join_element_wise(stamps, spelt.take(coded.indices), "")
    return _computed("TRY_CAST(text AS TIMESTAMPTZ)", stamps, {})


def _zone(name: str) -> str | None:
    """As DuckDB takes it after a time, or `None` if it is not one zone."""
    if name.upper() in _ZONES:
        return f"{_ZONES[name.upper()]:+03}"
    if offset := re.match(_OFFSET, name):
        return f"{offset[1]}{int(offset[2]):02}:{offset[3] or '00'}"
    return f" {name}" if re.fullmatch(r"[A-Z]\w+/[\w/+-]+", name) else None


def _computed(timestamp: str, text: pa.Array, values: dict[str, str]) -> np.ndarray:
    with connect() as connection:
        connection.register("cells", pa.table({"text": text}))
        days = fetch(connection, f"SELECT epoch({timestamp}) / 86400 FROM cells", values)[0]
    return np.where(as_mask(days.is_valid()), days.to_numpy(), np.nan)

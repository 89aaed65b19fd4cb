"""Proposes when each table's rows became known, and says where that is in doubt."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from datamodules.errors import UsageError
from datamodules.sources.database.calendars import DIGITS, calendar_of, days_of
from datamodules.sources.database.drafts import Draft, notation, stem, written
from datamodules.sources.database.keys import joined
from datamodules.tables.columns.ids import find_ids
from datamodules.tables.files.table import Column

_BIRTH = re.compile(r"birth|\b(dob|born)\b")
_UPDATE = re.compile(r"updat|modif|chang|edited|\b(last|latest)")
_AFTERWARDS = re.compile(
    r"\b(return|clos|cancel|churn|delet|ship|deliver|expir|resol|complet|finish|terminat|refund"
    r"|(end|ended|due|paid|left|until|to|next)\b)"
)
_SIGN_UP = re.compile(r"sign|join|regist|since|hire|enrol")
_CREATION = re.compile(rf"creat|insert|added|{_SIGN_UP.pattern}")
_ANY_TIME = re.compile(r"time|date|\b(at|on|ts|day|when|epoch|created|updated)\b")
_JUST_TIME = re.compile(r"(event )?(time|date|day|ts|time ?stamp|date ?time)")
_PEOPLE = re.compile(r"(customer|user|member|account|client|patient|player|subscriber|people)s?$")
_PARTS = re.compile(r"(line|item|detail|position)s?$")
#: A few rows that precede the row that they point to are slips, and more are a pattern.
_FEW = 0.01


def propose_times(drafts: dict[str, Draft]) -> list[str]:
    """Settles each draft's time, and returns remarks on the whole."""
    for draft in drafts.values():
        _choose_column(draft)
    for draft in drafts.values():
        _compare_with_pointers(draft, drafts)
    if not any(draft.column_of_time for draft in drafts.values()):
        for draft in drafts.values():
            for column in _unkeyed(draft):
                if _JUST_TIME.fullmatch(_words(column.name)) and column.name not in draft.ignore:
                    draft.column_of_time = column.name
                    draft.doubts.append(f"{column.name} holds no dates. Is it the rows' time?")
                    break
    if not any(draft.column_of_time for draft in drafts.values()):
        return ["No column of times was found, so every row counts as always known."]
    for _ in drafts:  # A lender may have to borrow first.
        for draft in drafts.values():
            if draft.links and not (draft.column_of_time or draft.time):
                _borrow(draft, drafts)
    for draft in drafts.values():
        if draft.links and not (draft.column_of_time or draft.time):
            _without_time(draft, drafts)
    return []


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().strip()


def _unkeyed(draft: Draft) -> list[Column]:
    links = {name for key in draft.links if len(key) == 1 for name in key}
    return [c for c in draft.sample if c.name not in links and (c.name,) != draft.id]


def _days(column: Column) -> np.ndarray | None:
    """Days since 1970, if the column holds dates, or numbers that can only be dates."""
    if (kind := notation().kind(column)) == "date":
        try:
            return notation().days(column)
        except UsageError:  # Reading the table will say what is wrong with them.
            return np.zeros(len(column.values))
    with suppress(UsageError):
        if kind == "numeric" and (calendar := calendar_of(numbers := notation().numbers(column))):
            plain = calendar == DIGITS and len(np.unique(numbers)) > 31
            if plain or _ANY_TIME.search(name := _words(column.name)) or _UPDATE.search(name):
                return days_of(numbers, calendar)
    return None


def _choose_column(draft: Draft) -> None:
    columns = (column for column in _unkeyed(draft) if not _BIRTH.search(_words(column.name)))
    dates = {c.name: days for c in columns if (days := _days(c)) is not None}

    def is_own(name: str) -> bool:
        words = _words(name)
        return bool(_JUST_TIME.fullmatch(words)) or stem(draft.name) == stem(words.split(" ")[0])

    def comes_later(name: str) -> bool:
        named = _UPDATE.search(_words(name)) or _AFTERWARDS.search(_words(name))
        return bool(named and not is_own(name)) or np.isnan(dates[name]).mean() > 0.1

    def rank(name: str) -> tuple[bool, float]:
        return not (is_own(name) or _CREATION.search(_words(name))), np.nanmedian(dates[name])

    if candidates := [name for name in dates if not comes_later(name)]:
        draft.column_of_time = time = min(candidates, key=rank)
        if len(candidates) > 1:
            draft.doubts.append(f"of {', '.join(candidates)}, is {time} when a row became known?")
        later = [n for n in dates if n not in candidates or (dates[n] > dates[time]).mean() > _FEW]
    else:
        later = list(dates)
        # A row was known by its last update, which says something if those are spread out.
        for name in later if draft.links else ():
            spread = len(np.unique(np.floor(dates[name]))) > 10 and not np.isnan(dates[name]).any()
            if spread and re.search("updat|modif", name.lower()):
                draft.column_of_time = name
                draft.doubts.append(f"{name} is its only time, so a row is hidden until then.")
                later.remove(name)
                break
    if later:
        draft.ignore += later
        draft.doubts.append(f"dates that may be filled in later are ignored: {', '.join(later)}.")


def _lags(child: Draft, key: tuple[str, ...], parent: Draft) -> np.ndarray:
    """For a sample of the child's rows, how many days each follows the row that it points to."""
    found = find_ids(joined(child.sampled, key, notation()), parent.ids)
    theirs = parent.column(parent.column_of_time or "")
    values = theirs.values.take(pa.array(found, mask=found < 0))
    before = _days(replace(theirs, values=values, rows=theirs.rows[found]))
    after = _days(next(c for c in child.sample if c.name == child.column_of_time))
    if before is None or after is None or not (before.any() and after.any()):
        return np.zeros(0)
    lags = np.floor(after) - np.floor(before)
    return lags[~np.isnan(lags)]


def _pointers(draft: Draft, drafts: dict[str, Draft]) -> list[tuple[Draft, tuple[str, ...]]]:
    others = (other for other in drafts.values() if other is not draft)
    return [(other, key) for other in others for key, to in other.links.items() if to == draft.name]


def _compare_with_pointers(draft: Draft, drafts: dict[str, Draft]) -> None:
    for child, key in _pointers(draft, drafts):
        if not (time := draft.column_of_time) or not child.column_of_time:
            continue
        if len(lags := _lags(child, key, draft)) and (early := (lags < 0).mean()) > _FEW:
            doubt = f"{time} is later than {early:.0%} of the rows of {child.name} that point here"
            if early > 0.5 and (_CREATION.search(time.lower()) or _UPDATE.search(_words(time))):
                draft.column_of_time, draft.time = None, "static"
                draft.ignore.append(time)
                draft.doubts.append(f"{doubt}, so it is ignored, and rows count as always known.")
            else:
                draft.doubts.append(f"{doubt}. If a row was known before, ignore it.")


def _holds_events(draft: Draft, drafts: dict[str, Draft]) -> bool:
    """Unlike a customer, whose other rows come at any time after the first day."""
    if not draft.column_of_time:
        return isinstance(draft.time, dict)
    if _PEOPLE.search(draft.name.lower()) or _SIGN_UP.search(draft.column_of_time.lower()):
        return False
    lags = [_lags(c, key, draft) for c, key in _pointers(draft, drafts) if c.column_of_time]
    return bool(draft.links) and not any(len(each) and np.median(each) > 30 for each in lags)


def _borrow(draft: Draft, drafts: dict[str, Draft]) -> None:
    is_part = bool(_PARTS.search(draft.name.lower()))
    lenders = [
        key
        for key, to in draft.links.items()
        if _holds_events(drafts[to], drafts) and not _PEOPLE.search(draft.name.lower())
    ]
    if lenders:
        key = max(lenders, key=lambda key: len(drafts[draft.links[key]].table))
        draft.time = {"with" if is_part else "from": written(key)}
        draft.doubts.append(
            f"it has no time, and takes that of {draft.links[key]}. `with` is for rows that come "
            "with that row, and `from` for rows that follow it. Rows that come much later need a "
            "column of their own."
        )


def _without_time(draft: Draft, drafts: dict[str, Draft]) -> None:
    """Only what events refer to, and what describes that, can be told from events without dates."""
    described = [each.name for each in drafts.values() if each.column_of_time]
    described += [each.name for each in drafts.values() if isinstance(each.time, dict)]
    for name in described:
        described += {*drafts[name].links.values()} - {*described}
    others = [drafts[name] for name in draft.links.values()]
    acts = any(_PEOPLE.search(other.name.lower()) and other is not draft for other in others)
    only_links = all(column.name in draft.ignore for column in _unkeyed(draft))
    extends = draft.id in draft.links and len(draft.table) == len(drafts[draft.links[draft.id]].ids)
    if extends or (not acts and (draft.name in described or only_links)):
        draft.time = "static"
        draft.doubts.append("it has no time. `static` says that its rows were always known.")
    else:
        draft.doubts.append(
            "it has no time, and its rows may be events. Add `time: COLUMN`, or `time: static` if "
            "they were always known, or remove the table."
        )

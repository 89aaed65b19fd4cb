"""Ids that tools spell differently, though they mean one node."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError
from datamodules.tables.files.limits import check_ids, text_bytes
from datamodules.tables.files.spool import by_piece
from datamodules.tables.files.table import (
    Column,
    Table,
    among,
    as_mask,
    matches,
    positions,
    quoted,
    starting,
)

# For 100000, pandas writes 100000.0 beside a gap, R writes 1e+05, and NumPy 1.00…0e+05.
_WHOLE_FLOAT = r"^-?(\d+\.0+|\d(\.\d+)?e\+(0\d|1[0-4]))$"
_SAMPLE = 1000


def plain(ids: pa.Array) -> pa.Array:
    """In composed Unicode, whole numbers as digits, and without our CSV files' formula guard."""
    if not pc.all(pc.string_is_ascii(ids)).as_py():
        ids = pc.utf8_normalize(ids, "NFC")
    if pc.any(pc.starts_with(ids, "'")).as_py():
        ids = pc.replace_substring_regex(ids, r"^'([=+\-@])", r"\1")
    if (floats := matches(ids, _WHOLE_FLOAT)).any():
        powers = floats & as_mask(pc.match_substring(ids, "e"))
        values = pc.if_else(powers, ids, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)
        powers, digits = powers & (values % 1 == 0), pa.array(values.astype(int)).cast(pa.string())
        ids = pc.if_else(powers, digits, pc.replace_substring_regex(ids, r"^(-?\d+)\.0+$", r"\1"))
    return ids


def find_words(text: pa.Array, ids: pa.Array) -> np.ndarray:
    """Where each entry of `text` stands in `ids`, as written or else respelled, or -1."""
    if len(ids) > 100 * len(text):  # It is quicker to hash the few.
        met = np.append(np.flatnonzero(among(ids, pc.unique(text))), -1)
        found = met.astype(np.int32)[positions(text, ids.take(met[:-1]))]
    else:
        found = positions(text, ids).copy()
    if (missed := found < 0).any():
        found[missed] = positions(plain(text.filter(missed)), plain(ids))
    return found


def find_ids(text: pa.Array, ids: pa.Array) -> np.ndarray:
    """As `find_words`, and `64` is `064` unless `ids` tell such numbers apart."""
    found = find_words(text, ids)
    if (missed := found < 0).any() and matches(others := text.filter(missed), r"^\d").any():
        bare = without_zeros(ids)
        if pc.count_distinct(bare).as_py() == len(ids):
            found[missed] = positions(without_zeros(others), bare)
    return found


def padded_alike(one: Column, other: Column) -> tuple[Column, Column]:
    """If only one of two columns has kept its ids' leading zeros, the other gets them back."""
    zeros = [
        c.values.type == pa.string()
        and starting(c.values, "0").any()
        and matches(c.values, r"^0\d").any()
        for c in (one, other)
    ]
    if zeros[0] == zeros[1]:
        return one, other
    padded, bare = (one, other) if zeros[0] else (other, one)
    width, text = len(padded.values[0].as_py()), bare.text
    alike = by_piece(lambda part: pc.binary_length(part).to_numpy() == width, padded.values).all()
    if alike and all(matches(each, "^[0-9]+$").all() for each in (padded.values, text)):
        bare = replace(bare, values=by_piece(lambda part: pc.ascii_lpad(part, width, "0"), text))
    return (padded, bare) if zeros[0] else (bare, padded)


def without_zeros(ids: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(plain(ids), r"^0+(\d+)$", r"\1")


def share_among(table: Table, index: int, ids: pa.Array) -> float:
    """The share of a column's first cells that are ids, leaving out what may be its header."""
    if pa.types.is_nested(table.columns[index].type):
        return 0.0
    rows = np.arange(int(table.names is None and len(table) > 1), min(len(table), _SAMPLE))
    cells = table.taking(rows).column(index).text
    return float((find_ids(cells, ids) >= 0).mean()) if len(cells) else 0.0


def merge_spellings(ids: pa.Array, origin: str) -> tuple[pa.Array, np.ndarray | None, list[str]]:
    """One id a node, where each of the distinct `ids` went if any were merged, and notes."""
    keys = plain(ids)
    if keys.equals(ids) or len(pc.unique(keys)) == len(ids):
        return ids, None, []
    coded = pc.dictionary_encode(keys)
    codes = coded.indices.to_numpy()
    twins, floats = np.bincount(codes)[codes] > 1, matches(ids, _WHOLE_FLOAT)

    def example(mask: np.ndarray) -> str:
        pair = ids.filter(codes == codes[mask.argmax()])
        return f"{quoted(pair[0])} and {quoted(pair[1])}"

    if (twins & floats).any() and (fractions := matches(ids, r"^-?\d+\.\d*[1-9]\d*$")).any():
        raise UsageError(
            f"{origin} has the ids {example(twins & floats)}, which may be one node or, beside "
            f"{quoted(ids[int(fractions.argmax())])}, two. Spell each node one way, or list the "
            "nodes in --data.nodes."
        )
    names = pc.if_else(twins | (floats & (twins & floats).any()), keys, ids)
    first = np.unique(codes, return_index=True)[1]
    return names.take(first), codes, [f"  read ids such as {example(twins)} as one node"]


def is_unique(cells: pa.ChunkedArray) -> bool:
    """Whether every cell has a value of its own."""
    if pa.types.is_integer(cells.type) and not cells.null_count:
        return bool(np.diff(np.sort(cells.to_numpy())).all())  # Sorting is quicker than hashing.
    return not pa.types.is_nested(cells.type) and pc.count_distinct(cells).as_py() == len(cells)


def node_ids(column: Column) -> pa.Array:
    numbered = pa.types.is_integer(column.values.type) and is_unique(column.values)
    column = replace(column, values=column.text)
    column.refuse(
        as_mask(column.values.is_null()),
        "is empty. Give the node an id, or check --data.id_column.",
    )
    check_ids(column.origin, text_bytes(column.values))
    ids = column.values.combine_chunks()
    looks = ids if pc.all(pc.string_is_ascii(ids)).as_py() else pc.utf8_normalize(ids, "NFC")
    if not numbered and len(pc.unique(looks)) < len(ids):
        first = positions(looks, looks)
        repeats = first != np.arange(len(ids))
        column.refuse(
            repeats,
            f"is a duplicate of the id in row {column.rows[first[repeats.argmax()]]}. Keep one "
            "row per node, or name the column of ids with --data.id_column.",
        )
    return ids

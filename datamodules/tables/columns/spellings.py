"""Which cells of text mean one category or class, and which mean none."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.tables.files.table import among, positions, quoted

# As R, pandas, spreadsheets and databases write a gap. `None` and `-` are categories as often.
_NO_LABEL = ["NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"]
# Beside these, NA is North America or Namibia.
_REGIONS = ["EU", "EMEA", "APAC", "LATAM", "SA", "AS", "AF", "OC", "ZA"]
_MAX_LETTERS = 12


def canonical(labels: pa.Array) -> pa.Array:
    labels = pc.replace_substring_regex(labels, r"^(-?\d+)\.0+$", r"\1")
    if not pc.any(pc.match_substring_regex(labels, r"[^ -@]")).as_py():
        return labels  # No letters.
    labels = pc.utf8_normalize(labels, "NFC")
    lower = pc.utf8_lower(labels)
    return pc.if_else(among(lower, ["true", "false", "yes", "no"]), lower, labels)


def _folded(labels: pa.Array) -> pa.Array:
    """Without letter case, width, padding and a word's final point."""
    labels = pc.utf8_lower(pc.utf8_upper(pc.utf8_normalize(canonical(labels), "NFKC")))
    labels = pc.replace_substring_regex(pc.replace_substring(labels, "ß", "ss"), r"\s+", " ")
    if not pc.any(pc.match_substring_regex(labels, r"\.$|\x00")).as_py():
        return labels  # The pattern of all letters is slow to compile.
    return pc.replace_substring_regex(labels, r"(\pL)\.$|\x00", r"\1")


def means_no_label(labels: pa.Array) -> np.ndarray:
    return among(labels, _NO_LABEL)


def distinct_labels(labels: pa.Array) -> list[str]:
    """The commonest spelling of each, in order."""
    tally = pc.value_counts(labels.drop_null())
    found = pa.table(tally.flatten(), ["label", "count"])
    spellings = found.sort_by([("count", "descending"), ("label", "ascending")])["label"]
    gaps = means_no_label(spellings)
    if among(spellings, _REGIONS).any():
        gaps &= ~among(spellings, ["NA"])
    spellings = spellings.filter(~gaps)
    keys = _folded(spellings)
    distinct = pc.unique(keys)
    # Case is all that tells the genotypes AA, Aa and aa apart, or the letters of an alphabet.
    short = len(keys) > 0 and pc.max(pc.utf8_length(keys)).as_py() <= 2
    if short and (len(distinct) == 1 or len(keys) - len(distinct) > _MAX_LETTERS):
        distinct = pc.unique(keys := canonical(spellings))
    return sorted(spellings.take(positions(distinct, keys.combine_chunks())).to_pylist())


def find_labels(labels: pa.Array, known: list[str]) -> np.ndarray:
    """Where each label stands in `known`, as written or else in another spelling, or -1."""
    names, distinct = pa.array(known, pa.string()), pc.unique(labels)
    found = positions(canonical(distinct), canonical(names))
    respelt = np.where(means_no_label(distinct), -1, positions(_folded(distinct), _folded(names)))
    return np.where(found < 0, respelt, found)[positions(labels, distinct)]


def respelling(labels: pa.Array, known: list[str]) -> str | None:
    """A remark on the first label that is read as another."""
    distinct = pc.unique(labels.drop_null()).sort()
    found = find_labels(distinct, known)
    exact = among(canonical(distinct), canonical(pa.array(known, pa.string())))
    for place in np.flatnonzero((found >= 0) & ~exact)[:1]:
        return f"{quoted(distinct[place])} is read as {quoted(known[found[place]])}"
    return None

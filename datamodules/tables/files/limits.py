"""How large a table may be."""

import psutil
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.errors import UsageError

MAX_CATEGORIES = 10_000
MAX_CLASSES = 1_000
MAX_COLUMNS = 5_000
MAX_ID_BYTES = 2**31 - 2  # Of one Arrow array, and so there are fewer ids than an int32 counts.
MAX_ROWS = 2**31 - 1
MAX_FEATURES = 200_000
MAX_WORDS = 20_000
MAX_NUMBER = 3e38  # Models compute in float32.


def check_memory(size: int, what: str, remedy: str) -> None:
    free = psutil.virtual_memory().available
    if size > free:
        raise UsageError(
            f"{what} would take {size / 1e9:.1f} GB, but {free / 1e9:.1f} GB is free. {remedy}"
        )


def text_bytes(text: pa.Array) -> int:
    return pc.sum(pc.binary_length(text), min_count=0).as_py()


def check_ids(origin: str, size: int) -> None:
    if size > MAX_ID_BYTES:
        raise UsageError(
            f"The different ids of {origin} take more than {MAX_ID_BYTES:,} bytes as text, which "
            "is the limit. Give the nodes shorter ids, such as numbers."
        )


def check_length(origin: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise UsageError(f"{origin} has more than {MAX_ROWS:,} rows, which is the limit.")


def check_width(origin: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise UsageError(
            f"{origin} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Remove some, or pass sparse features as --data.tokens."
        )

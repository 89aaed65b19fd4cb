"""How large a table may be."""

import psutil

from datamodules.errors import UsageError

MAX_CATEGORIES = 10_000
MAX_CLASSES = 1_000
MAX_COLUMNS = 5_000
MAX_FEATURES = 200_000
MAX_WORDS = 20_000
MAX_NUMBER = 3e38  # Models compute in float32.


def check_memory(size: int, what: str, remedy: str) -> None:
    free = psutil.virtual_memory().available
    if size > free:
        raise UsageError(
            f"{what} would take {size / 1e9:.1f} GB, but {free / 1e9:.1f} GB is free. {remedy}"
        )


def check_width(origin: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise UsageError(
            f"{origin} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Remove some, or pass sparse features as --data.tokens."
        )

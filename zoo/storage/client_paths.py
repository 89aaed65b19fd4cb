"""A cluster's worker keeps the client's files at their own paths, under a folder of its own."""

import os
from collections import UserDict
from collections.abc import Callable
from typing import Any

#: The variable that names this folder, on a worker.
WORKER_ROOT = "ZOO_WORKER_ROOT"


def as_on_client(record: Any, root: str | None = None) -> Any:
    """`record` without the worker's part of any path. Anywhere else, it is left as it is."""
    if not (root := root or os.environ.get(WORKER_ROOT)):
        return record
    return mapped(record, lambda value: value.replace(root, "") if type(value) is str else value)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """With each leaf changed. A container in which none changes stays the same object."""
    is_mapping = type(value) in (dict, UserDict)
    if not is_mapping and type(value) not in (list, tuple):
        return change(value)
    old = list(value.values() if is_mapping else value)
    new = [mapped(each, change) for each in old]
    if all(one is other for one, other in zip(old, new, strict=True)):
        return value
    return type(value)(zip(value, new, strict=True) if is_mapping else new)

"""Python objects among a run's settings: no parser reads them, and no file can hold them."""

import re
from collections.abc import Iterable
from typing import Any

from datamodules.errors import UsageError
from zoo.module import GraphModule
from zoo.storage.arguments import plain
from zoo.storage.records import Arguments

#: An argument that an instance does not keep under its own name.
UNKNOWN = "<value from Python>"
_STAND_IN = re.compile(r"<(\w+) from Python>")


def is_object(value: Any) -> bool:
    try:
        plain(value)
    except TypeError:
        return True
    return False


def storable(value: Any) -> Any:
    """`value`, or for an object a stand-in that `refuse_stand_in` knows."""
    return f"<{type(value).__name__} from Python>" if is_object(value) else plain(value)


def is_stand_in(value: Any) -> bool:
    return isinstance(value, str) and bool(_STAND_IN.fullmatch(value))


def refuse_stand_in(flag: str, value: Any) -> None:
    if isinstance(value, str) and value == UNKNOWN:
        raise UsageError(
            f"The instance does not keep --{flag} as an attribute, so it cannot be made again "
            "with other settings. Give its class and its arguments."
        )
    if isinstance(value, str) and (found := _STAND_IN.fullmatch(value)):
        other = "name a graph with --data" if flag.startswith("data.") else "set it to null"
        raise UsageError(
            f"--{flag} was a Python object ({found[1]}), which no file holds. "
            f"Give it again, or {other}."
        )


def arguments_of(instance: Any, names: Iterable[str]) -> Arguments:
    """What would make a model or a data module again, as far as it remembers."""
    if isinstance(instance, GraphModule):
        return {key: value for key, value in instance.constructor_arguments.items() if key in names}
    # Such options follow others, such as the task, which may yet change.
    unset = [*instance._defaulted, *["split"] * (instance.split == instance.default("split"))]
    return {name: None if name in unset else getattr(instance, name, UNKNOWN) for name in names}

"""Python objects among a run's settings: no parser reads them, and no file can hold them."""

from collections.abc import Iterable
from typing import Any

from zoo.module import GraphModule
from zoo.storage.arguments import UNKNOWN, plain, stand_in
from zoo.storage.records import Arguments


def is_object(value: Any) -> bool:
    try:
        plain(value)
    except TypeError:
        return True
    return False


def storable(value: Any) -> Any:
    """`value`, or for an object a stand-in that `refuse_stand_in` knows."""
    return stand_in(value) if is_object(value) else plain(value)


def arguments_of(instance: Any, names: Iterable[str]) -> Arguments:
    """What would make a model or a data module again, as far as it remembers."""
    if isinstance(instance, GraphModule):
        return {key: value for key, value in instance.constructor_arguments.items() if key in names}
    # Such options follow others, such as the task, which may yet change.
    unset = [*instance._defaulted, *["split"] * (not instance._split_given)]
    return {name: None if name in unset else getattr(instance, name, UNKNOWN) for name in names}

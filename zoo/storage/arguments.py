"""Keeps a model's constructor arguments, so that a checkpoint can call the constructor again."""

import inspect
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import numpy as np

from zoo.storage.records import Arguments


@dataclass
class Record:
    """How the outermost constructor's arguments differ from what its bases received.

    Attributes:
        outer: The values that the outermost constructor took, or let a base default.
        fixed: A base's arguments that a subclass sets itself, or gives no way to set.
        changed: A base's value of an argument that a subclass has too, where the two differ.
        passes_on: Whether every constructor so far takes `**kwargs`.
    """

    outer: Arguments = field(default_factory=dict)
    fixed: set[str] = field(default_factory=set)
    changed: Arguments = field(default_factory=dict)
    passes_on: bool = True

    def arguments(self, settings: Arguments) -> Arguments:
        """What the outermost constructor must get to arrive at these settings."""
        kept = {name: value for name, value in settings.items() if name not in self.fixed}
        return kept | {name: self.outer[name] for name in self.changed}


def recording(init: Callable[..., None]) -> Callable[..., None]:
    """`init`, which first hands its arguments to the model's `remember`."""
    signature = inspect.signature(init)
    parameters = list(signature.parameters.values())[1:]
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    by_position = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    takes_more = any(each.kind is each.VAR_KEYWORD for each in parameters)
    named = {each.name for each in parameters}

    @wraps(init)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> None:
        outermost = "_record" not in vars(self)
        record = vars(self).setdefault("_record", Record())
        given = dict(zip(by_position, args, strict=False)) | kwargs
        # The zoo's own models read all their arguments from the settings, plain or not.
        values = defaults | given if init.__module__.startswith("zoo.") else {}
        for name, value in (defaults | given).items():
            with suppress(TypeError):
                values[name] = plain(value)
        for name in values.keys() - record.outer.keys() - record.fixed:
            if outermost or (record.passes_on and name not in given):
                record.outer[name] = values[name]
            else:
                record.fixed.add(name)
        record.passes_on &= takes_more
        self.remember(**values)
        init(self, *args, **kwargs)
        self.remember()
        for name in values.keys() & record.outer.keys() & named:
            if values[name] is not record.outer[name] and values[name] != record.outer[name]:
                record.changed[name] = self.hparams[name]
        if outermost:
            # What a subclass has remembered since is its own word on that argument.
            record.changed = {k: v for k, v in record.changed.items() if self.hparams[k] is v}
            for name in sorted(given.keys() - self.hparams.keys()):
                if given[name] is not defaults.get(name):
                    warnings.warn(
                        f"A checkpoint cannot hold the {type(given[name]).__name__} given as "
                        f"{name} to {type(self).__name__}. Take a name or a number instead.",
                        stacklevel=2,
                    )

    return wrapped


def plain(value: Any) -> Any:
    """`value` as a config and a checkpoint can hold it. Raises `TypeError` if they cannot."""
    if isinstance(value, np.generic | os.PathLike):
        value = value.item() if isinstance(value, np.generic) else os.fspath(value)
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if type(value) is dict:
        return {plain(key): plain(item) for key, item in value.items()}
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise TypeError(f"a {type(value).__name__} is no plain value")

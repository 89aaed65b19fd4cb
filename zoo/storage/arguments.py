"""Keeps a model's constructor arguments, so that a checkpoint can call the constructor again."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import numpy as np

from datamodules.errors import UsageError
from zoo.storage.records import Arguments, Checkpoint

#: An argument that an instance does not keep under its own name.
UNKNOWN = "<value from Python>"
_STAND_IN = re.compile(r"<(\w+) from Python>")


@dataclass
class Record:
    """How the outermost constructor's arguments differ from what its bases received.

    Attributes:
        outer: The values that the outermost constructor took, or let a base default.
        fixed: A base's arguments that a subclass sets itself, or gives no way to set.
        changed: A base's value of an argument that a subclass has too, where the two differ.
        objects: A stand-in for each argument that is no plain value, so that nothing builds the
            model again without it.
        passes_on: Whether every constructor so far takes `**kwargs`.
    """

    outer: Arguments = field(default_factory=dict)
    fixed: set[str] = field(default_factory=set)
    changed: Arguments = field(default_factory=dict)
    objects: Arguments = field(default_factory=dict)
    passes_on: bool = True

    def arguments(self, settings: Arguments) -> Arguments:
        """What the outermost constructor must get to arrive at these settings."""
        kept = {name: value for name, value in settings.items() if name not in self.fixed}
        return self.objects | kept | {name: self.outer[name] for name in self.changed}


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
                    record.objects[name] = stand_in(given[name])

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


def stand_in(value: object) -> str:
    return f"<{type(value).__name__} from Python>"


def is_stand_in(value: Any) -> bool:
    return isinstance(value, str) and bool(_STAND_IN.fullmatch(value))


def refuse_stand_in(flag: str, value: Any) -> None:
    if not (isinstance(value, str) and (found := _STAND_IN.fullmatch(value))):
        return
    if value == UNKNOWN:
        raise UsageError(
            f"The instance does not keep --{flag} as an attribute, so it cannot be made again "
            "with other settings. Give its class and its arguments."
        )
    group, _, name = flag.partition(".")
    remedy = {
        "model": f" to the class's load_from_checkpoint(file, {name}=...)",
        "data": ", or name a graph with --data",
    }.get(group, ", or set it to null")
    raise UsageError(
        f"--{flag} was a Python object ({found[1]}), which no file holds. Give it again{remedy}."
    )


def described(arguments: Arguments, configured: Mapping[str, Any]) -> Arguments:
    """A model's `arguments`, with what its config says of those that are no plain values."""
    known = {name: value for name, value in configured.items() if value is not None}
    return {k: known.get(k, v) if is_stand_in(v) else v for k, v in arguments.items()}


def stored_settings(checkpoint: Checkpoint) -> Arguments:
    """The model's. Some are in the config alone, as all of a plug-in's were in release 0.1.0."""
    configured = checkpoint["config"]["model"]["init_args"] if "config" in checkpoint else {}
    return configured | described(checkpoint["hyper_parameters"], configured)

"""Splits a command line into flags, and spells each the one way that the parser knows."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from datamodules.errors import UsageError, check_choice
from datamodules.storage.addresses import concealed

_SPELLINGS = (
    (r"^(model|data|optimizer|lr_scheduler)\.init_args\.", r"\1."),
    (r"^(model|data|optimizer|lr_scheduler)\.class_path$", r"\1"),
    (r"^optimizer\.(lr|weight_decay)$", r"model.\1"),
    (r"^(optimizer|lr_scheduler)\.", r"model.\1_args."),
    (r"^(optimizer|lr_scheduler)$", r"model.\1"),
    (r"^seed$", "seed_everything"),
)
#: Flags that list columns or values. Given again, they add to their list.
LISTS = {
    f"data.{name}"
    for name in ("ignore", "features", "categorical", "text", "missing", "edge_features")
}
#: The flags that may hold a database's URL.
DATABASES = ("data.schema", "output")
_SHORT = {"-c": "--config", "-h": "--help"}


class Flag(NamedTuple):
    """`key` has no dashes in front. `value` is `None` for a flag that stands alone."""

    key: str
    value: Any


class Keyword(Flag):
    """A flag that Python gave: its value is no text to be parsed, and `None` unsets a setting."""


def split(args: Sequence[str | Flag]) -> list[Flag]:
    flags: list[Flag] = []
    for arg in (_SHORT.get(arg, arg) if isinstance(arg, str) else arg for arg in args):
        if isinstance(arg, Flag):
            flags.append(arg)
        elif arg.startswith("--"):
            key, equals, value = arg[2:].partition("=")
            flags.append(Flag(canonical(key), value if equals else None))
        elif flags and flags[-1].value is None:
            flags[-1] = Flag(flags[-1].key, arg)
        else:
            hint = "A flag takes one value; write a list as '[16,16]'."
            if not flags or re.match(r"-[A-Za-z]|[\w.]+=", arg):
                hint = "Each value follows a flag with two dashes, as in --data Cora."
            raise UsageError(f"Unexpected argument {arg!r}. {hint}")
    return flags


def without_passwords(words: Sequence[str]) -> list[str]:
    """A command line whose databases' URLs hold no secret."""
    found, key = [], ""
    for word in words:
        flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        key = canonical(flag[2:]) or key
        found.append(flag + equals + concealed(value) if key in DATABASES else word)
    return found


def flag_names(args: Sequence[str | Flag]) -> list[str]:
    return [f"--{flag.key}" for flag in split(args)]


def canonical(key: str) -> str:
    for pattern, replacement in _SPELLINGS:
        key = re.sub(pattern, replacement, key)
    return key


def joined(*lists: str) -> str:
    """Each is written `a,b` or `[a,b]`."""
    return ",".join(re.sub(r"^\[(.*)\]$", r"\1", each) for each in lists if each != "null")


def take(flags: list[Flag], *keys: str) -> list[Flag]:
    """Remove the flags with these keys from `flags`, and return them in order."""
    taken = [flag for flag in flags if flag.key in keys]
    flags[:] = [flag for flag in flags if flag.key not in keys]
    return taken


def take_value(flags: list[Flag], key: str) -> str | None:
    """Remove a flag from `flags`, and return its last value."""
    taken = take(flags, key)
    return value_of(taken[-1]) if taken else None


def take_safe(flags: list[Flag]) -> bool:
    """Remove `--safe` from `flags`, and return its last value."""
    values = [True, *(flag.value or True for flag in take(flags, "safe"))]
    return is_safe(str(values[-1]))


def is_safe(text: str) -> bool:
    return check_choice("--safe", text, ("true", "false")) == "true"


def value_of(flag: Flag) -> str:
    if not flag.value:
        raise UsageError(f"--{flag.key} needs a value.")
    return flag.value

"""The code that a checkpoint names: refused before it is imported, unless it is trusted."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import yaml

from datamodules.errors import UsageError
from zoo.registry import KINDS

#: Where a checkpoint names something, such as `--model.net`, and what it names there.
Named = tuple[str, Any]

_CLASS_PATH = re.compile(r"\s*[^\W\d][^\s/\\]*[.:][^\s/\\]*\s*")
# With these in a mapping, the parser makes an object of it.
_BUILDING_KEYS = {"class_path", "init_args", "dict_kwargs"}


def named_code(settings: Mapping[str, Any]) -> list[Named]:
    """The class paths in settings, by flag name, however deep they lie."""
    return [(f"--{flag}", name) for flag, value in settings.items() for name in _paths(value)]


def named_task(checkpoint: Mapping[str, Any]) -> list[Named]:
    return named_code({"data.task": checkpoint["graph_spec"].get("task")})


class Unsafe(UsageError):
    """What `--safe false` would allow."""


def admit(named: Iterable[Named], safe: bool, source: str = "checkpoint") -> None:
    """Call this before anything that a checkpoint names is imported or built."""
    listed = ", ".join(dict.fromkeys(f"{name!r:.200} for {_tame(flag)}" for flag, name in named))
    if listed and safe:
        raise Unsafe(
            f"The {source} asks to build {listed}, and nothing shows that you made it. That could "
            "run any code. If you trust it, give --safe false."
        )


def _paths(value: Any) -> Iterator[Any]:
    """Any text that looks like a class path counts, so that a plug-in's flags are covered too."""
    if isinstance(value, Mapping):
        if value.keys() & _BUILDING_KEYS:
            yield value.get("class_path", value)
        yield from _paths([item for key, item in value.items() if key != "class_path"])
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from _paths(item)
    elif isinstance(value, str):
        if _CLASS_PATH.fullmatch(value.partition("@")[0]):  # An instance's tag follows the @.
            yield from () if _is_registered(value) else [value]
        elif (inner := _as_yaml(value)) != value:
            yield from _paths(inner)


def _as_yaml(text: str) -> Any:
    """The parser reads any text as YAML, so a mapping or a class path can hide in it."""
    with suppress(yaml.YAMLError, ValueError):
        return yaml.safe_load(text)
    # The parser's loader may read what this one cannot.
    return {"class_path": text} if re.search(r"[{:]", text) else text


def _tame(text: str) -> str:
    """A stranger's text must not steer the terminal."""
    return text if text.isprintable() and len(text) < 80 else f"{text!r:.80}"


def _is_registered(name: str) -> bool:
    return any(
        name == entry.target and entry.name != entry.target
        for registry in KINDS.values()
        for entry in registry.entries()
    )

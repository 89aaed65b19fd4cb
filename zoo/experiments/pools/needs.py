"""The code that runs need besides the zoo's, and whether a worker has it."""

import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from types import FunctionType
from typing import Any, NamedTuple

from datamodules.errors import UsageError
from zoo.config.resolved import Config
from zoo.registry import KINDS, OWN, PYG
from zoo.storage.named_code import named_code


class Need(NamedTuple):
    """A class or a function by its path. A plug-in's also has a kind, a name and a provider."""

    target: str
    kind: str = ""
    name: str = ""
    provider: str = ""
    version: str | None = None

    def fault(self) -> str | None:
        """What this process lacks of it."""
        named = f"{KINDS[self.kind].noun} {self.name!r} from {self.provider}" if self.kind else ""
        try:
            resolve_name(self.target)  # A module that registers names does so now.
            if self.kind and (found := KINDS[self.kind].find(self.name)).target != self.target:
                return f"has {found.target} in place of the plug-in {named}"
        except Exception as error:
            what = f"the plug-in {named}" if named else self.target
            return f"lacks {what} ({type(error).__name__}: {str(error).partition('. ')[0]})"
        if self.version and (own := _version(self.provider)) not in (None, self.version):
            return f"has the plug-in {self.provider} {own}, and this machine {self.version}"
        return None


def needs_of(configs: Sequence[Config]) -> list[Need]:
    plugins: dict[Need, None] = {}
    paths = pickled_names(configs, "--cluster", shares_script=False)
    for config in configs:
        given = {k: v for k, v in config.given.items() if k.startswith(("model.", "trainer."))}
        given |= {f"model.{name}": value for name, value in config.model.arguments.items()}
        given |= {"model": config.model.name, "data": config.data.name}
        given["data.task"] = config.data.arguments.get("task")
        if config.data.name == "PyGDataset":
            given["data.name"] = config.data.arguments["name"]
        plugins |= dict.fromkeys(_plugins(given))
        paths |= {str(path).partition("@")[0] for _, path in named_code(given)}
    paths = {path for path in paths if _is_code(path)}
    for path in paths | {need.target for need in plugins}:
        if path.startswith("__main__"):
            raise _cannot_travel(f"{path} is defined in the script", "--cluster")
    return [*plugins, *map(Need, sorted(paths))]


def _plugins(given: dict[str, Any]) -> Iterator[Need]:
    for kind, registry in KINDS.items():
        values = [given[kind]] if kind in ("model", "data") else given.values()
        words = {value.lower() for value in values if isinstance(value, str)}
        for entry in registry.entries():
            if entry.provider not in (OWN, PYG) and entry.name.lower() in words:
                yield Need(entry.target, kind, entry.name, entry.provider, _version(entry.provider))


def _version(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def _is_code(path: str) -> bool:
    """A file's name looks like a class path too."""
    with suppress(ImportError, AttributeError, ValueError):
        top = path.replace(":", ".").partition(".")[0]
        return (top in sys.modules or ":" in path) and callable(resolve_name(path))
    return False


def pickled_names(configs: Sequence[Config], flags: str, shares_script: bool) -> set[str]:
    """The classes and functions that pickles of these configs name, if they can be pickled."""
    names, has_main = set(), shares_script and hasattr(sys.modules["__main__"], "__file__")

    class Noting(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type | FunctionType):
                if value.__module__ == "__main__" and not has_main:
                    raise pickle.PicklingError(f"{value.__name__} is defined in no module")
                names.add(f"{value.__module__}:{value.__qualname__}")
            return NotImplemented

    try:
        with Path(os.devnull).open("wb") as nowhere:
            Noting(nowhere, pickle.HIGHEST_PROTOCOL).dump(configs)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise _cannot_travel(str(error), flags) from error
    return names


def _cannot_travel(cause: str, flags: str) -> UsageError:
    return UsageError(
        f"Other processes cannot be given these objects ({cause}). Move their classes to a "
        f"module, or leave out {flags}."
    )

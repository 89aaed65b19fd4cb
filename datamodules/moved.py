"""Keeps the module paths of release 0.1.0 importable, for programs and stored class paths."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Moved(MetaPathFinder, Loader):
    def __init__(self, homes: dict[str, str]) -> None:
        self.homes = homes

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self.homes else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.homes[module.__name__])


def keep_importable(package: str, **folders: str) -> None:
    """Each keyword is a folder of `package`, with the modules that once lay directly in it."""
    homes = {
        f"{package}.{name}": f"{package}.{folder}.{name}"
        for folder, names in folders.items()
        for name in names.split()
    }
    sys.meta_path.append(_Moved(homes))

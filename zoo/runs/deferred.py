"""Imports torchmetrics, which Lightning needs, without SciPy's signals and Matplotlib.

It takes half a second to import those two for its audio metrics and its plots.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    """Has the names that torchmetrics only mentions. Asked for another, it imports the module."""

    def __getattr__(self, name: str) -> Any:
        _withdraw()
        return getattr(import_module(self.__name__), name)


_in_use: list[tuple[_StandIn, list[str]]] = []


def import_torchmetrics() -> None:
    if not sys.modules.keys() & {"matplotlib", "scipy.signal"}:
        import_module("torch")  # It looks into every module that is loaded.
        _stand_in("scipy.signal", hamming=None)
        style = _stand_in("matplotlib.style", context=_style)
        _stand_in(
            "matplotlib",
            axes=_stand_in("matplotlib.axes", Axes=object),
            colors=_stand_in("matplotlib.colors", Colormap=object),
            pyplot=_stand_in("matplotlib.pyplot", Figure=object, style=style),
        )
    try:
        import_module("torchmetrics")
    finally:
        _withdraw()


def _stand_in(name: str, **mentioned: object) -> ModuleType:
    module = sys.modules[name] = _StandIn(name)
    vars(module).update(mentioned)
    _in_use.append((module, list(mentioned)))
    return module


def _withdraw() -> None:
    while _in_use:
        module, mentioned = _in_use.pop()
        del sys.modules[module.__name__]
        for name in mentioned:
            delattr(module, name)


@contextmanager
def _style(*arguments: Any) -> Iterator[None]:
    with import_module("matplotlib.style").context(*arguments):
        yield

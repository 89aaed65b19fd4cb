"""The one way to compile a loop with numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache


def kernel(variant: tuple[int, ...] = (), **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit` that releases the GIL, and caches the compiled code wherever the disk allows it.

    Args:
        variant: The constants that a nested function is compiled for. Each variant gets its own
            cache file, since processes that add to one file at once can mix its entries up.
    """

    def compiled(function: Callable[..., Any]) -> Any:
        function.__qualname__ += "".join(f"_{int(constant)}" for constant in variant)
        dispatcher: Any = njit(nogil=True, **options)(function)
        with suppress(RuntimeError, OSError):  # numba finds no folder that it can write to.
            dispatcher._cache = _OptionalCache(function)
        return dispatcher

    return compiled


class _OptionalCache(FunctionCache):
    """What `cache=True` installs, except that a full or unreadable disk only costs time."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            # The index is written first, and may now point at an earlier release's code.
            with suppress(OSError):
                self.flush()

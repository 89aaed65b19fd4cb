"""The one way to compile a loop with numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from zlib import crc32

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = Callable[..., Any]
# Each way in takes time to compile.
_FROM_PYTHON: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True}
_FROM_KERNELS: dict[str, Any] = _FROM_PYTHON | {"no_cpython_wrapper": True}


def kernel(
    variant: tuple[int, ...] = (), around: Callable[[Any], Function] | None = None, **options: Any
) -> Callable[[Function], Any]:
    """`njit` that releases the GIL, and caches the compiled code wherever the disk allows it.

    Args:
        variant: The constants that a nested function is compiled for.
        around: Given the compiled function, returns one that calls it and takes its place.
    """

    def compiled(function: Function) -> Any:
        function.__qualname__ += "".join(f"_{int(constant)}" for constant in variant)
        outer = function
        settings: dict[str, Any] = _FROM_PYTHON | options
        if around is not None:
            outer, settings = around(njit(**_FROM_KERNELS, **options)(function)), _FROM_PYTHON
            # The linker tells cached functions apart by name.
            outer.__qualname__ = f"{function.__module__}.{function.__qualname__}.around"
        dispatcher: Any = njit(**settings)(outer)
        with suppress(RuntimeError, OSError):  # numba finds no folder that it can write to.
            dispatcher._cache = _OptionalCache(function)
        return dispatcher

    return compiled


class _OptionalCache(FunctionCache):
    """What `cache=True` installs, except that a full or unreadable disk only costs time."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            self._open(sig)
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            self._open(sig)
            super().save_overload(sig, data)
        except OSError:
            # The index is written first, and may now point at an earlier release's code.
            with suppress(OSError):
                self.flush()

    def _open(self, sig: Any) -> None:
        """A file for each signature: processes that add to one at once can mix its entries up."""
        name = f"{self._impl.filename_base}.{crc32(str(sig).encode()):08x}"
        stamp = self._cache_file._source_stamp  # As of the import, should the file have changed.
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)

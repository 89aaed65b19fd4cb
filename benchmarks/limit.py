"""The least time that some arithmetic and traffic can take on this machine, as measured now."""

from functools import cache
from typing import NamedTuple

import torch

from benchmarks import harness

_SIDE, _MIB = 1024, 2**20
# From the smallest that two threads share to one that no cache holds.
_COPIED = (_MIB, 8 * _MIB, 32 * _MIB, 256 * _MIB)


class Work(NamedTuple):
    """What no program can do without.

    Attributes:
        multiply_adds: Dense and sparse ones alike, so the sparse ones count at the dense rate.
        traffic: The bytes of each input read once, and of each result written once.
        held: The bytes in use at once, which decide whether a cache or the memory serves them.
    """

    multiply_adds: float
    traffic: float
    held: float

    def least_seconds(self, dtype: torch.dtype = torch.float32) -> float:
        """Arithmetic and traffic may overlap, so only the slower counts."""
        threads = torch.get_num_threads()
        size = max(size for size in _COPIED if size <= max(self.held, _COPIED[0]))
        return max(
            self.multiply_adds / product_rate(dtype, threads),
            self.traffic / bandwidth(size, threads),
        )


@cache
def product_rate(dtype: torch.dtype, threads: int) -> float:
    """Multiply-adds per second of the faster of torch's two libraries, on large square matrices."""
    a, b = torch.randn(2, _SIDE, _SIDE).to(dtype)
    sides = {"BLAS": lambda: a @ b}
    if torch.backends.mkldnn.is_available() and dtype == torch.float32:
        sides["oneDNN"] = lambda: torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")
    return _SIDE**3 / min(harness.interleaved(sides, 0.3, summary=min).values())


@cache
def bandwidth(size: int, threads: int) -> float:
    """Bytes per second, read and written, of a copy within `size` bytes."""
    source, target = torch.ones(2, size // 8)
    return size / harness.interleaved({0: lambda: target.copy_(source)}, 0.1, summary=min)[0]


def describe(dtype: torch.dtype = torch.float32) -> str:
    threads = torch.get_num_threads()
    speeds = (f"{bandwidth(size, threads) / 1e9:.0f} within {size // _MIB} MiB" for size in _COPIED)
    return (
        f"Dense products: {2 * product_rate(dtype, threads) / 1e9:.0f} GFLOP/s in {dtype}. "
        f"Copies, in GB/s: {', '.join(speeds)}."
    )

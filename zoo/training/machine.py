"""Tables that the processes of one machine fill together, and hold once.

A table is a file without a name, in memory or on disk, which the others open through the first
process's `/proc`. So it goes with the last process, however that ends, and needs no `/dev/shm`.
"""

import ctypes
import os
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Literal, NamedTuple, TypeVar, cast

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from datamodules.batching.batch import as_tensor
from datamodules.errors import UsageError
from zoo.training.distributed import from_all, refusing_together
from zoo.training.memory import free_bytes

# A table goes to disk if it would take more of the free memory than this.
SPILL_SHARE = 0.25
T = TypeVar("T")
#: Some rows of a table, and their values in each of its parts.
Chunk = tuple[slice | Tensor, Sequence[Tensor | None]]


class _Part(NamedTuple):
    """A matrix of a table and, once it is `offered`, where the others find its file."""

    height: int
    width: int
    dtype: torch.dtype
    path: Path = Path()
    status: os.stat_result | None = None

    @property
    def size(self) -> int:
        return self.height * self.width * self.dtype.itemsize

    def private(self) -> Tensor:
        if self._fits():
            return torch.empty(self.height, self.width, dtype=self.dtype)
        with ExitStack() as files:
            return self._mapped(self._new_file(files), "r+")

    def offered(self, files: ExitStack) -> "_Part":
        """The others can map it until `files` closes."""
        # Not every build of Python has `os.memfd_create`. The flag is MFD_CLOEXEC.
        in_memory = ctypes.CDLL(None).memfd_create(b"zoo-table", 1) if self._fits() else -1
        number = self._new_file(files, in_memory).fileno()
        return self._replace(path=Path(f"/proc/{os.getpid()}/fd/{number}"), status=os.fstat(number))

    def shared(self, mode: Literal["r+", "c"]) -> Tensor:
        try:
            # In another container, the same path leads to another process's file.
            if not (self.status and os.path.samestat(self.path.stat(), self.status)):
                raise FileNotFoundError(f"{self.path} is another file")
            with self.path.open("r+b") as file:
                return self._mapped(file, mode)
        except OSError as error:
            raise UsageError(f"The processes cannot share memory: {error}.") from error

    def _fits(self) -> bool:
        return self.size <= SPILL_SHARE * free_bytes(torch.device("cpu"))

    def _new_file(self, files: ExitStack, number: int = -1) -> IO[bytes]:
        try:
            make = partial(os.fdopen, number) if number >= 0 else tempfile.TemporaryFile
            file = cast(IO[bytes], files.enter_context(make("r+b")))
            if sys.platform == "linux":
                # Writing to a map on a full disk would kill the process with SIGBUS.
                os.posix_fallocate(file.fileno(), 0, max(1, self.size))
        except OSError as error:
            raise UsageError(
                f"There is no room for a layer's outputs of {self.size / 1e6:,.0f} MB: "
                f"{error.strerror}. Set TMPDIR to a folder on a disk with more space."
            ) from error
        return file

    def _mapped(self, file: IO[bytes], mode: Literal["r+", "c"]) -> Tensor:
        mapped = np.memmap(file, dtype=np.uint8, mode=mode, shape=max(1, self.size))
        return torch.from_numpy(mapped)[: self.size].view(self.dtype).view(self.height, self.width)


@dataclass(frozen=True)
class Machine:
    """The `ranks` that share tables with this `rank`, of a job's `processes`.

    Every process of the job must call the same methods in the same order.
    """

    processes: int = 1
    rank: int = 0
    ranks: tuple[int, ...] = (0,)

    @staticmethod
    def of(trainer: Trainer) -> "Machine":
        if trainer.world_size == 1 or sys.platform != "linux":
            return ALONE
        nodes = from_all(trainer.world_size, trainer.node_rank)
        if len(set(nodes)) == len(nodes):
            return ALONE
        ranks = tuple(rank for rank, node in enumerate(nodes) if node == trainer.node_rank)
        machine = Machine(trainer.world_size, trainer.global_rank, ranks)
        try:
            machine.union(np.arange(1), 1)
        except UsageError as error:
            if trainer.is_global_zero:
                warnings.warn(f"{error} Each keeps the layers' outputs for itself.", stacklevel=1)
            return ALONE
        return machine

    def share_of(self, work: Iterable[T]) -> Iterator[T]:
        """The processes take turns, and the first one begins."""
        return islice(work, self.ranks.index(self.rank), None, len(self.ranks))

    def union(self, nodes: np.ndarray, count: int) -> np.ndarray:
        """The `nodes` of all, which are below `count`, in order."""
        marks = as_tensor(nodes).long(), [torch.ones(len(nodes), 1, dtype=torch.bool)]
        return np.flatnonzero(self.table(count, iter([marks]))[0].numpy())

    def table(self, height: int, chunks: Iterator[Chunk], own: bool = False) -> dict[int, Tensor]:
        """The parts that the `chunks` of all make up, by their place in a chunk.

        The first process must have a chunk. With `own`, later writes do not reach the others.
        """
        with ExitStack() as files:
            with refusing_together(self.processes):
                first = list(islice(chunks, 1))
                likes = enumerate(first[0][1] if self.rank == self.ranks[0] else ())
                parts = {i: _Part(height, x.shape[1], x.dtype) for i, x in likes if x is not None}
                chunks = chain(first, chunks)
                if self.processes == 1:
                    return _filled({i: part.private() for i, part in parts.items()}, chunks)
                parts = {i: part.offered(files) for i, part in parts.items()}
            parts = from_all(self.processes, parts)[self.ranks[0]]
            # Its end waits for all, so the table is whole before anyone reads it.
            with refusing_together(self.processes):
                table = _filled({i: part.shared("r+") for i, part in parts.items()}, chunks)
                return {i: part.shared("c") for i, part in parts.items()} if own else table


def _filled(table: dict[int, Tensor], chunks: Iterable[Chunk]) -> dict[int, Tensor]:
    for rows, values in chunks:
        for place, kept in table.items():
            kept[rows] = cast(Tensor, values[place])
    return table


#: A process that shares nothing.
ALONE = Machine()

"""What a job's processes tell each other: their rows, and their refusals."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from datamodules.batching.batch import Batch
from datamodules.errors import UsageError

# The most bytes of predictions that are on their way to the first process at once.
STAGED_BYTES = 2**26


def touch_every_weight(module: torch.nn.Module) -> Tensor | int:
    """A zero that gives each weight a gradient. DDP would wait for those that a step left out."""
    sparse = [part.weight for part in module.modules() if getattr(part, "sparse", None) is True]
    return sum(
        weight.flatten()[:0].sum()
        for weight in module.parameters()
        if weight.requires_grad and not any(weight is other for other in sparse)
    )


def collect_rows(processes: int, batch: Batch, rows: Tensor) -> Tensor:
    """For the first process, everyone's rows in order, less the stand-ins for empty shares.

    NCCL passes everything through the GPUs, so the rows travel a few at a time.
    """
    if processes == 1:
        return rows
    device, rows = rows.device, (rows if batch.loss_scale else rows[:0]).cpu()
    counts, is_first = from_all(processes, len(rows)), torch.distributed.get_rank() == 0
    row_bytes = max(1, rows.shape[1:].numel() * rows.element_size())
    step = max(1, STAGED_BYTES // (processes * row_bytes))
    collected = rows.new_empty(sum(counts) if is_first else 0, *rows.shape[1:])
    for start in range(0, max(counts), step):
        parts: list[Any] = [None] * processes
        # A slice would be pickled with all of its storage.
        mine = rows[start : start + step].clone()
        torch.distributed.gather_object(mine, parts if is_first else None, dst=0)
        if is_first:
            for share, part in zip(collected.split(counts), parts, strict=True):
                share[start : start + step] = part
    return collected.to(device)


def from_first(tensors: tuple[Any, ...]) -> tuple[Any, ...]:
    """The first process's tensors, each on the device of this process's own. Any may be `None`."""
    sent = [None if each is None else each.cpu() for each in tensors]
    torch.distributed.broadcast_object_list(sent, src=0)
    pairs = zip(sent, tensors, strict=True)
    return tuple(None if first is None else first.to(own.device) for first, own in pairs)


@contextmanager
def refusing_together(processes: int) -> Iterator[None]:
    """Raise any process's `UsageError` in all of them, since only the first one prints."""
    refusal = None
    try:
        yield
    except UsageError as error:
        if processes == 1:
            raise
        refusal = str(error)
    if refusals := from_all(processes, refusal):
        raise UsageError(refusals[0])


def from_all(processes: int, value: Any) -> list[Any]:
    """Each process's value, unless that is `None`."""
    values = [value] * processes
    if processes > 1:
        torch.distributed.all_gather_object(values, value)
    return [value for value in values if value is not None]

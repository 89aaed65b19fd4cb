"""Runs several `zoo` commands in each process of one torchrun job, to pay for one start-up."""

import gc
import json
import sys
from pathlib import Path

import torch

from zoo.cli import main
from zoo.training import distributed

STAGED_BYTES = 450  # So that a few dozen rows take several rounds, the last one short.


def note_what_arrives():
    """A list that grows by the count of numbers that a command's output brings here."""
    received, gather = [], torch.distributed.gather_object

    def noting(mine, parts, dst):
        gather(mine, parts, dst)
        if parts and command in ("predict", "embed"):
            received.append(sum(part.untyped_storage().nbytes() // 4 for part in parts))

    torch.distributed.gather_object, distributed.STAGED_BYTES = noting, STAGED_BYTES
    return received


if __name__ == "__main__":
    gc.freeze()  # Or the exit would search all of torch for garbage.
    received = note_what_arrives()
    for status, command, *args in json.loads(Path(sys.argv[1]).read_text()):
        assert main([command, *args]) == status, args
    Path(f"received-{torch.distributed.get_rank()}").write_text(json.dumps(received))

"""Imports torch and Lightning for a process of the zoo's own: a command or a worker."""

import atexit
import gc
import os
import sys

import zoo
from zoo.runs.deferred import import_torchmetrics


def load_libraries() -> None:
    """Import them out of the garbage collector's sight, which takes a third off a short command.

    Their objects live as long as the process, yet the collector would search them all again and
    again: during the import, during the run, and at the exit.
    """
    if "torch" in sys.modules or not gc.isenabled():
        return  # A program has called the command, and the collector is that program's.
    # After each call, NumPy's and SciPy's threads would spin for 0.1 s on the cores of torch's.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    atexit.register(_spare_last_collections)
    gc.disable()
    try:
        import_torchmetrics()
        _ = zoo.GraphModule
        gc.freeze()
    finally:
        gc.enable()


def _spare_last_collections() -> None:
    gc.collect()  # This closes any file that a user's callback has left open.
    gc.freeze()

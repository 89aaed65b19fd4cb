"""Imports torch, Lightning and PyG for a process of the zoo's own: a command or a worker."""

import gc
import pickle
import sys

import zoo


def load_libraries() -> None:
    """Import them out of the garbage collector's sight, which takes a third off a short command.

    Their objects live as long as the process, yet the collector would search them all again and
    again: during the import, during the run, and at the exit.
    """
    if "torch" in sys.modules or not gc.isenabled():
        return  # A program has called the command, and the collector is that program's.
    gc.disable()
    try:
        _ = zoo.GraphModule
        gc.freeze()
    finally:
        gc.enable()


def call_with_libraries(pickled: bytes, *arguments: object) -> None:
    """A new process's first step. The function comes pickled, since unpickling imports torch."""
    load_libraries()
    pickle.loads(pickled)(*arguments)

"""Silences the notices of the libraries underneath that a zoo user cannot act on."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_NOISE = (
    r".*does not have many workers",
    r".*is smaller than the logging interval",
    r".*but have no logger configured",
    r".*recommended to use `self\.log\(.*sync_dist=True",
    r".*Your `IterableDataset` has `__len__` defined",
    r".*`isinstance\(treespec, LeafSpec\)` is deprecated",
    r".*`torch\.jit\.script` is deprecated",
    r".*Sparse CSR tensor support is in beta",
    r"Sparse invariant checks are implicitly disabled",
    r".*The `srun` command is available on your system",
    r".*predict returned None",
    r".*module\(s\) in eval mode at the start of training",
    r"Total length of `EvaluationLoader` across ranks is zero",
)


@contextmanager
def without_noise() -> Iterator[None]:
    """Hide Lightning's banners and the warnings above. All other warnings still show."""
    disabled = logging.root.manager.disable
    # Lightning sets its loggers' levels when it is imported, which may happen inside the block.
    logging.disable(max(disabled, logging.INFO))
    try:
        with warnings.catch_warnings():
            for message in _NOISE:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        logging.disable(disabled)

"""Seeded train, validation and test splits."""

import numpy as np

from datamodules.errors import UsageError
from datamodules.graphs.graph import Split


def random_split(
    nodes: np.ndarray, classes: np.ndarray | None, val_size: float, test_size: float, seed: int
) -> Split:
    """Split `nodes`, stratified by `classes` (one per entry of `nodes`) if given.

    A size below 1 is a share of the nodes, and any other is a count.
    """
    total = len(nodes)
    num_val, num_test = _count(val_size, total), _count(test_size, total)
    num_train = total - num_val - num_test
    if num_train < 1:
        raise UsageError(
            f"{num_val} validation and {num_test} test nodes leave none of the {total} labelled "
            "nodes for training. Lower --data.val_size or --data.test_size, or label more nodes."
        )
    order = np.random.default_rng(seed).permutation(total)
    if classes is not None:
        # Spread each class evenly along the order, so that any stretch of it is stratified.
        # Each class starts at the training end, so even the rarest has a training node.
        order = order[np.argsort(classes[order], kind="stable")]
        sizes = np.bincount(classes)
        rank = np.arange(total) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        position = np.where(rank == 0, 0, (rank + 0.5) / np.repeat(sizes, sizes))
        order = order[np.argsort(position, kind="stable")]
    parts = np.split(nodes[order].astype(np.int64), [num_train, num_train + num_val])
    return Split(*map(np.sort, parts))


def time_borders(times: np.ndarray, val_size: float, test_size: float) -> list[float]:
    """The first time of validation and of test. Equal times all go to the later part."""
    ordered = np.append(np.sort(times[~np.isnan(times)]), np.inf)
    total = len(ordered) - 1
    test = ordered[max(total - _count(test_size, total), 0)]
    val = ordered[max(int(np.searchsorted(ordered, test)) - _count(val_size, total), 0)]
    if val == ordered[0]:
        raise UsageError(
            f"The rows have {len(np.unique(ordered)) - 1:,} different times, and holding the "
            "latest out leaves none for training, since rows of one time stay together. Lower "
            "--data.val_size and --data.test_size, or use finer times."
        )
    return [float(val), float(test)]


def time_split(nodes: np.ndarray, times: np.ndarray, borders: list[float]) -> Split:
    """A node without a time is in no part."""
    nodes = nodes[~np.isnan(times[nodes])]
    part = np.searchsorted(borders, times[nodes], side="right")
    return Split(*(nodes[part == index] for index in range(3)))


def _count(size: float, total: int) -> int:
    return int(size) if size >= 1 or size == 0 else max(1, round(size * total))


def split_from_masks(train: np.ndarray, val: np.ndarray, test: np.ndarray) -> Split:
    return Split(*map(np.flatnonzero, (train, val, test)))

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
    num_val, num_test = (
        int(size) if size >= 1 or size == 0 else max(1, round(size * total))
        for size in (val_size, test_size)
    )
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


def split_from_masks(train: np.ndarray, val: np.ndarray, test: np.ndarray) -> Split:
    return Split(*map(np.flatnonzero, (train, val, test)))

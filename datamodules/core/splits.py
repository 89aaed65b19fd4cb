"""Seeded train, validation and test splits."""

from collections.abc import Callable

import numpy as np

from datamodules.core.graph import Split
from datamodules.core.nouns import about_graphs
from datamodules.errors import UsageError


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


def fold_split(
    nodes: np.ndarray,
    classes: np.ndarray | None,
    val_size: float,
    seed: int,
    folds: int,
    index: int,
) -> Split:
    """Fold `index` is the test part, and validation is drawn from the rest. Both are stratified."""
    if len(nodes) < folds:
        raise UsageError(
            f"{len(nodes)} labelled nodes cannot make {folds} folds. Lower --data.folds."
        )
    order = np.random.default_rng(seed).permutation(len(nodes))
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    tested = np.zeros(len(nodes), bool)
    tested[order[index::folds]] = True
    others = None if classes is None else classes[~tested]
    inner = random_split(nodes[~tested], others, val_size, 0, seed + index)
    return inner._replace(test=np.sort(nodes[tested]).astype(np.int64))


def split_by_group(
    nodes: np.ndarray, groups: np.ndarray, draw: Callable[[np.ndarray, None], Split]
) -> Split:
    """`draw` splits the numbers of the groups, and each of the sorted `nodes` follows its own."""
    if len(nodes) == 0:
        return Split(nodes, nodes, nodes)
    try:
        parts = draw(np.unique(groups[nodes]), None)
    except UsageError as error:
        raise UsageError(about_graphs(str(error))) from None
    return Split(*(nodes[np.isin(groups[nodes], part)] for part in parts))


def split_with_repeats(
    rows: np.ndarray,
    repeats: np.ndarray,
    classes: np.ndarray | None,
    draw: Callable[[np.ndarray, np.ndarray | None], Split],
) -> Split:
    """Rows with one number in `repeats` are drawn as one, and those numbers set the order."""
    distinct, group = np.unique(repeats[rows], return_inverse=True)
    of_groups = None
    if classes is not None:
        np.maximum.at(of_groups := np.zeros(len(distinct), np.int64), group, classes)
    try:
        parts = draw(np.arange(len(distinct)), of_groups)
    except UsageError as error:
        if len(distinct) == len(rows):
            raise
        raise UsageError(
            f"{error} Repeats count once, and the {len(rows):,} rows hold only {len(distinct):,} "
            "different graphs. To test on graphs that training saw, set --data.group_repeats false."
        ) from None
    return Split(*(rows[np.isin(group, part)] for part in parts))


def scaffold_split(
    nodes: np.ndarray, scaffolds: np.ndarray, val_size: float, test_size: float, seed: int
) -> Split:
    """Whole scaffolds fill training, validation and test in turn, the commonest first.

    With seed 0, of equally common ones the latest of `nodes` goes first, as in MoleculeNet.
    """
    _, first, group, sizes = np.unique(scaffolds[nodes], True, True, True)
    ties = -first if seed == 0 else np.random.default_rng(seed).permutation(len(sizes))
    wanted = [_count(size, len(nodes)) for size in (val_size, test_size)]
    room, part = [len(nodes) - sum(wanted), wanted[0], len(nodes)], np.zeros(len(sizes), int)
    for index in np.lexsort((ties, -sizes)).tolist():
        part[index] = next(place for place in range(3) if sizes[index] <= room[place])
        room[part[index]] -= sizes[index]
    split = Split(*(np.sort(nodes[part[group] == place]) for place in range(3)))
    if 2 * len(split.train) < len(nodes) - sum(wanted) or (wanted[0] and not len(split.val)):
        raise UsageError(
            f"The {len(nodes):,} molecules have {len(sizes):,} scaffolds, and the commonest has "
            f"{sizes.max():,}, so whole ones cannot fill the parts. Use --data.split random."
        )
    return split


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

"""What a graph's target can be."""

from enum import Enum

import numpy as np

#: A target of whole numbers is taken for classes if it has at most this many distinct values.
MAX_NUMBERED_CLASSES = 20


class TargetKind(Enum):
    """Each kind is stored in one way, and is learnt by one built-in task.

    Attributes:
        CLASSES: Shape (nodes,). Class numbers, with -1 for a gap.
        VALUES: Shape (nodes,). Floats, with NaN for a gap.
        LABELS: Shape (nodes, targets). The integers 0 and 1, with -1 for a gap.
        OUTPUTS: Shape (nodes, targets). Floats, with NaN for a gap.
    """

    CLASSES = ("classification", True, False)
    VALUES = ("regression", False, False)
    LABELS = ("multilabel", True, True)
    OUTPUTS = ("multioutput", False, True)

    def __init__(self, task: str, discrete: bool, several: bool) -> None:
        self.task, self.discrete, self.several = task, discrete, several

    @classmethod
    def having(cls, discrete: bool, several: bool) -> "TargetKind":
        return next(kind for kind in cls if (kind.discrete, kind.several) == (discrete, several))

    @classmethod
    def of(cls, target: np.ndarray) -> "TargetKind":
        """The kind that is stored like this."""
        return cls.having(target.dtype.kind in "iu", target.ndim == 2)

    def stored(self, target: np.ndarray) -> np.ndarray:
        """Numbers of any type, in this kind's type."""
        if not self.discrete:
            return target if target.dtype.kind == "f" else target.astype(np.float64)
        return np.nan_to_num(target, nan=-1).astype(np.int64).clip(-1)


def known(target: np.ndarray) -> np.ndarray:
    """Whether each entry is no gap."""
    return target >= 0 if TargetKind.of(target).discrete else ~np.isnan(target)


def labelled(target: np.ndarray) -> np.ndarray:
    """Whether each node has at least one target."""
    return np.any(known(target), axis=1) if TargetKind.of(target).several else known(target)


def strata(target: np.ndarray) -> np.ndarray | None:
    """For labelled nodes, the groups that a random split spreads evenly over its parts.

    With several targets, a node goes with the rarest thing known about it. So a rare label, or a
    target that is mostly gaps, reaches every part if it can.
    """
    kind = TargetKind.of(target)
    if not kind.several:
        return target if kind.discrete else None
    group, rarest = np.zeros(len(target), np.int64), np.full(len(target), len(target) + 1)
    for index, column in enumerate(target.T):
        rows = np.flatnonzero(known(column))
        values = column[rows] if kind.discrete else np.zeros(len(rows), np.int64)
        sizes = np.bincount(values)[values]
        rarer = sizes < rarest[rows]
        group[rows[rarer]], rarest[rows[rarer]] = 2 * index + values[rarer], sizes[rarer]
    return group

"""What there is to predict for each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.core.target_kinds import TargetKind, labelled


@dataclass(frozen=True, eq=False)
class Target:
    """Attributes:
    values: Stored as their `TargetKind` says.
    class_names: The name of each class number.
    names: The name of each of several targets. By default y0, y1 and so on.
    label_classes: For each of several labels, the names of its classes 0 and 1.
    bounds: For each amount, 1 if the truth is at least that, -1 if at most, or 0.
    """

    values: np.ndarray
    class_names: list[str] | None = None
    names: list[str] | None = None
    label_classes: list[list[str]] | None = None
    bounds: np.ndarray | None = None

    @property
    def kind(self) -> TargetKind:
        return TargetKind.of(self.values)

    @property
    def has_classes(self) -> bool:
        """Whether it is one class for each row."""
        return self.kind is TargetKind.CLASSES

    @property
    def labelled(self) -> np.ndarray:
        """Whether each row has a value."""
        return labelled(self.values)

    def among(self, rows: np.ndarray) -> np.ndarray:
        """The values of those of these rows that have one."""
        values = self.values[rows]
        return values[labelled(values)]

    def counts(self, num_classes: int) -> list[int]:
        """How many rows each class has."""
        return np.bincount(self.values[self.labelled], minlength=num_classes).tolist()

    def each(self) -> dict[str, "Target"]:
        """One target at a time, by its name. No array is copied."""
        if not self.kind.several:
            return {"y": self}
        count = self.values.shape[1]
        names = self.names or [f"y{index}" for index in range(count)]
        unnamed = ["0", "1"] if self.kind.discrete else None
        both: Sequence[list[str] | None] = self.label_classes or [unnamed] * count
        columns = zip(names, self.values.T, both, strict=True)
        return {name: Target(values, classes) for name, values, classes in columns}

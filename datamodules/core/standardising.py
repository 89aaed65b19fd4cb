"""A column of numbers as features: gaps filled, and standardised by the training rows."""

from typing import Self

import numpy as np

from datamodules.core.record import Record

#: Standardised values are cut off here, so that one wild cell cannot overflow a model.
MAX_DEVIATIONS = 100.0


class Standardiser(Record):
    """`gaps`: whether a second feature marks the values that were filled in."""

    fill: float
    mean: float
    std: float
    gaps: bool

    @classmethod
    def of(cls, values: np.ndarray, **fields: object) -> Self:
        """Columns of 0 and 1 stay as they are, and so sparse."""
        known = values[~np.isnan(values)]
        fill, mean, std = float(np.median(known)) if len(known) else 0.0, 0.0, 1.0
        if len(known) == 0 or known.min() == known.max():
            # Nothing can be learnt about such a column, so its values elsewhere must not count.
            mean, std = fill, 0.0
        elif not ((known == 0) | (known == 1)).all():
            mean, std = float(known.mean()), float(known.std())
        fitted = {"fill": fill, "mean": mean, "std": std, "gaps": len(known) < len(values)}
        return cls.model_validate(fitted | fields)

    def standardised(self, values: np.ndarray) -> np.ndarray:
        gaps = np.isnan(values)
        scale = 1 / self.std if self.std else 0.0
        scaled = (np.where(gaps, self.fill, values) - self.mean) * scale
        parts = [scaled.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)] + [gaps] * self.gaps
        return np.stack(parts, 1, dtype=np.float32)

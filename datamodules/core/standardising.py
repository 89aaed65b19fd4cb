"""A column of numbers as features: gaps filled, and standardised by the training nodes."""

from typing import Any

import numpy as np

#: Standardised values are cut off here, so that one wild cell cannot overflow a model.
MAX_DEVIATIONS = 100.0


def fit_numbers(values: np.ndarray) -> dict[str, Any]:
    """How to fill gaps and standardise. Columns of 0 and 1 stay as they are, and so sparse."""
    known = values[~np.isnan(values)]
    plan = {"fill": 0.0, "mean": 0.0, "std": 1.0, "gaps": len(known) < len(values)}
    if len(known) == 0:
        # Nothing can be learnt about such a column, so its values elsewhere must not count.
        return plan | {"std": 0.0}
    plan["fill"] = float(np.median(known))
    if known.min() == known.max():
        return plan | {"mean": plan["fill"], "std": 0.0}
    if not ((known == 0) | (known == 1)).all():
        plan |= {"mean": float(known.mean()), "std": float(known.std())}
    return plan


def standardised(values: np.ndarray, plan: dict[str, Any]) -> np.ndarray:
    gaps = np.isnan(values)
    scale = 1 / plan["std"] if plan["std"] else 0.0
    scaled = (np.where(gaps, plan["fill"], values) - plan["mean"]) * scale
    parts = [scaled.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)] + [gaps] * plan["gaps"]
    return np.stack(parts, 1, dtype=np.float32)

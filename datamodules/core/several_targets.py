"""What is fitted for each of several targets, as plain values."""

import numpy as np

from datamodules.core.scaling import fit_amount
from datamodules.core.spec import TargetSpec
from datamodules.core.target import Target
from datamodules.errors import UsageError

#: The classes of a label that simply holds or does not, in sorted order and lower case.
_NO_AND_YES = {("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y")}


def says_yes_or_no(classes: list[str]) -> bool:
    return tuple(name.lower().removesuffix(".0") for name in classes) in _NO_AND_YES


def fit_targets(
    target: Target, train: np.ndarray, log: bool | None, standardise: bool, balance: bool
) -> list[TargetSpec]:
    """The `targets` of a `GraphSpec`."""
    fitted: list[TargetSpec] = []
    varies = False
    for name, single in target.each().items():
        learnt = single.among(train)
        if len(learnt) == 0:
            raise UsageError(
                f"No training node has a value for the target {name!r}. "
                "Label some, or leave that target out."
            )
        varies = varies or learnt.min() < learnt.max()
        if single.class_names is None:
            fitted.append({"name": name, **fit_amount(learnt, log, standardise, repr(name))})
        else:
            fitted.append(_fit_label(name, learnt, single.class_names, balance))
    if not varies:
        raise UsageError("Each target is the same on all training nodes, so nothing can be learnt.")
    return fitted


def _fit_label(name: str, learnt: np.ndarray, classes: list[str], balance: bool) -> TargetSpec:
    if learnt.max() > 1:
        raise UsageError(
            f"The target {name!r} holds the class {learnt.max()}, but each of several labels must "
            "be 0 or 1. Predict it on its own, or use --data.task regression if it is an amount."
        )
    counts = np.bincount(learnt, minlength=2)
    weights = counts.sum() / 2 / counts.clip(1) if balance else np.ones(2)
    positive = int(says_yes_or_no(classes) or counts[1] <= counts[0])
    return {"name": name, "classes": classes, "positive": positive, "weights": weights.tolist()}

"""What makes any graph's scores meaningless, and what makes a model's numbers overflow."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from datamodules.core.drift import WEIGHTS
from datamodules.core.graph import Features, Split
from datamodules.core.spec import GraphSpec
from datamodules.core.target import Target
from datamodules.core.target_kinds import TargetKind
from datamodules.questions import ask

#: Unscaled inputs up to this size are not blamed for a failure.
_LARGE = 1e5


def split_faults(parts: Split, target: Target | None) -> Iterator[str]:
    """Why the scores of this split would mean nothing."""
    named = zip(("training", "validation", "test"), parts, strict=True)
    for (first, one), (second, other) in combinations(named, 2):
        if shared := int(np.isin(other, one).sum()):
            yield (
                f"The {first} and {second} parts overlap in {shared:,} of the {len(other):,} "
                f"{second} nodes, so the {second} scores would be too good. Put each node in one "
                "part, or draw a split with --data.split random."
            )
    if target is not None and not target.kind.several:
        yield from constant_targets(target, parts.train)


def check_unseen(tested: int, scored: int, remedy: str) -> None:
    """Test rows of a class that no other row has are not scored, so they must be very few."""
    if tested - scored > max(1, tested / 50):
        ask(
            f"{tested - scored:,} of the {tested:,} test nodes have classes that no other node "
            f"has, so no model can get them right. Train on some of them, {remedy}, or use "
            "--data.task regression if they are amounts."
        )


def constant_targets(target: Target, train: np.ndarray) -> Iterator[str]:
    for name, single in target.each().items():
        learnt = single.among(train)
        if len(learnt) and (learnt == learnt[0]).all():
            only = f"one value, {learnt[0]:g}"
            if single.has_classes:
                names = single.class_names
                only = f"one class, {names[learnt[0]] if names else int(learnt[0])!r}"
            where = f" in {name!r}" if target.kind.several else ""
            yield (
                f"The training nodes have only {only}{where}, so there is nothing to learn. "
                "Label others."
            )


def oversized_inputs(
    spec: GraphSpec, features: Features, weights: np.ndarray | None, target: Target | None
) -> str:
    """Sentences on the inputs that reach a model with very large values, if any do."""
    found = []
    if weights is not None and (weight := weights.max(initial=0)) > _LARGE:
        found.append(
            f"{WEIGHTS} reach {weight:.3g}, which is too large for a model that adds them up. "
            "Divide them by a typical weight, or use their logarithms."
        )
    values = features if isinstance(features, np.ndarray) else features.data
    size = max(values.max(initial=0), -values.min(initial=0))
    if spec.scaling["method"] == "none" and size > _LARGE:
        found.append(f"The features reach {size:.3g}. Scale them with --data.scaling standard.")
    if target is not None and target.kind is TargetKind.VALUES and spec.target_std == 1:
        size = np.nan_to_num(abs(target.values)).max(initial=0)
        if size > _LARGE and not spec.log_target and not spec.target_mean:
            found.append(f"The target reaches {size:.3g}. Leave --data.scale_target on.")
    return " ".join(found)

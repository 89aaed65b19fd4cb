"""Reasons not to trust a result, for standard error and `result.json`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from datamodules.base import GraphDataModule
from zoo.tasks.lists import BASELINE

#: With fewer scored items than this, or fewer outside the commonest class, luck decides a score.
FEW_ITEMS, FEW_RARE = 30, 10
# Guessing passes this many standard errors one time in twenty.
_LUCK = 1.645


def show(cautions: Iterable[str]) -> None:
    for caution in cautions:
        warnings.warn(caution, stacklevel=1)


def about_scores(data: GraphDataModule, metrics: Mapping[str, float | None]) -> list[str]:
    """Judges the test split if it was scored, and otherwise the validation split."""
    for stage, split in (("test", "test"), ("val", "validation")):
        own = {k.partition("/")[2]: v for k, v in metrics.items() if k.startswith(f"{stage}/")}
        if own and (data.wants.links or not data.wants.pairs):
            target = data.examples.evaluation(stage).target
            discrete = target.ndim == 1 and (data.wants.classes or data.wants.links)
            sizes = np.unique(target, return_counts=True)[1] if discrete else None
            found = _too_small(len(target), sizes, "pairs" if data.wants.links else "nodes")
            scores = {name: value for name, value in own.items() if value is not None}
            sentences = [
                *(f"The {split} split {fault}" for fault in found),
                *(f"On the {split} split, {fault}" for fault in _weak(scores, target, sizes)),
            ]
            return list(map(data.dataset.structure.worded, sentences))
    return []


def _too_small(count: int, sizes: np.ndarray | None, items: str) -> Iterator[str]:
    advice = "so its scores owe much to luck. Compare several splits with `zoo bench --splits`."
    if count < FEW_ITEMS:
        yield f"has too few {items} ({count}) to mean much, {advice}"
    elif sizes is not None and len(sizes) == 1:
        yield "holds only one class, so it cannot show whether the model tells classes apart."
    elif sizes is not None and (rare := count - sizes.max()) < FEW_RARE:
        yield f"has too few {items} ({rare}) outside its commonest class, {advice}"


def _weak(scores: dict[str, float], target: np.ndarray, sizes: np.ndarray | None) -> Iterator[str]:
    useless, count = "the model is no better than a constant", len(target)
    advice = "Check the target and the columns."
    if (auroc := scores.get("auroc")) is not None:
        if sizes is None:
            ones, others = (np.sum(target == value, axis=0) for value in (1, 0))
        else:
            ones = sizes[:1] if len(sizes) == 2 else sizes
            others = count - ones
        # The variance of a guess's AUROC (Mann and Whitney), for each class or target.
        variances = ((ones + others + 1) / (12 * np.maximum(ones * others, 1)))[ones * others > 0]
        if auroc <= 0.5 + _LUCK * variances.sum() ** 0.5 / max(len(variances), 1):
            yield f"{useless}: an AUROC of {auroc:.2f} is within the luck of guessing. {advice}"
        elif sizes is not None and scores.get("acc", 1) <= (share := sizes.max() / count) + 1e-6:
            yield (
                f"accuracy is no better than a constant's {share:.1%}, though the probabilities "
                f"do rank the nodes (AUROC {auroc:.2f}). Use them, or `zoo predict --threshold`."
            )
    if scores.get("ndcg@10", 1) < (popular := scores.get(f"{BASELINE}ndcg@10", 0)) - 1e-6:
        yield (
            f"recommending the most popular items to everyone does better (NDCG@10 "
            f"{popular:.3f} against {scores['ndcg@10']:.3f}). Try another model, or `zoo auto`."
        )
    fits = [scores[name] for name in ("r2", "r2_log", "d2") if name in scores]
    if fits and max(fits) <= min(_LUCK**2 / count, 0.5):
        yield f"{useless}: its R² is {max(fits):.2f}. {advice}"

"""Weights for a blend, and how surely one set of scores beats another."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from zoo.tasks import Metric
from zoo.tasks.labels import Labels

MAX_MEMBERS = 8
#: Pulls the members' shares towards each other, as hard as this many nodes' losses would.
_EVENNESS = 5.0
_LEAST_SHARE = 0.04
_RESAMPLES, _MAX_RESAMPLED_NODES = 300, 10_000


class Gain(NamedTuple):
    """A metric with and without something, and an interval for how much better it is with it."""

    with_it: float
    without: float
    low: float
    high: float


def mixed(constant: Tensor, scores: dict[str, Tensor], weights: dict[str, float]) -> Tensor:
    return constant + sum(weight * (scores[name] - constant) for name, weight in weights.items())


def blend_weights(
    labels: Labels, metric: Metric, constant: Tensor, scores: dict[str, Tensor]
) -> dict[str, float]:
    """The weights with the least loss on `labels`. `scores` come best first by `metric`.

    The loss is far less noisy than a metric, so the best model stands alone only if its metric
    is clearly above the blend's.
    """
    moves = {name: each - constant for name, each in scores.items() if (each != constant).any()}
    if not moves:
        return {}

    def fitted(directions: list[Tensor], pull: float = 0.0) -> np.ndarray:
        stacked = torch.stack(directions, -1)
        return _least(
            lambda w: labels.loss(constant + stacked @ w) + pull * w.square().sum(), len(directions)
        )

    # Each model is first made as confident as it deserves, so that shares are comparable.
    scales = {name: float(fitted([move])[0]) for name, move in moves.items()}
    names = list(moves)
    for _ in range(2):
        found = fitted([scales[name] * moves[name] for name in names], _EVENNESS / len(constant))
        shares = dict(zip(names, found.tolist(), strict=True))
        names = sorted(names, key=lambda name: -shares[name])[:MAX_MEMBERS]
        names = [name for name in names if shares[name] >= _LEAST_SHARE * found.sum()]
    weights = {name: shares[name] * scales[name] for name in names}
    (scale,) = fitted([mixed(constant, scores, weights) - constant]).tolist()
    weights = {name: scale * weight for name, weight in weights.items() if scale * weight > 0}
    best, blend = next(iter(moves)), mixed(constant, scores, weights)
    if gain(labels, metric, scores[best], blend, confidence=0.8).low > 0:
        return {best: 1.0}
    return weights


def _least(objective: Callable[[Tensor], Tensor], count: int) -> np.ndarray:
    def value_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(point, dtype=torch.float32, requires_grad=True)
        value = objective(weights)
        return value.item(), torch.autograd.grad(value, weights)[0].double().numpy()

    start = np.full(count, 1 / count)
    return minimize(value_and_slope, start, jac=True, bounds=[(0, 10)] * count).x


def best_of(labels: Labels, metric: Metric, scores: dict[str, Tensor]) -> str:
    """The name of the best by `metric`, and the first of any that tie."""
    sign = 1 if metric.higher_is_better else -1
    values = [sign * labels.measure(metric, each) for each in scores.values()]
    return list(scores)[np.nan_to_num(values, nan=-np.inf).argmax()]


def gain(
    labels: Labels, metric: Metric, one: Tensor, other: Tensor, confidence: float = 0.95
) -> Gain:
    """How much better `one` scores than `other`, by a paired bootstrap over the nodes."""
    count, rng = len(labels.nodes), np.random.default_rng(0)
    size, sign = min(count, _MAX_RESAMPLED_NODES), 1 if metric.higher_is_better else -1
    both = labels.measure(metric, one), labels.measure(metric, other)
    draws = (torch.from_numpy(rng.integers(count, size=size)) for _ in range(_RESAMPLES))
    gaps = np.array(
        [labels.measure(metric, one, at) - labels.measure(metric, other, at) for at in draws]
    )
    if np.isnan(gaps).all():
        return Gain(*both, np.nan, np.nan)
    # Resamples smaller than the split spread more widely, by the root of the ratio.
    gap = both[0] - both[1]
    gaps = sign * (gap + (gaps - gap) * (size / count) ** 0.5)
    return Gain(*both, *np.nanquantile(gaps, [(1 - confidence) / 2, (1 + confidence) / 2]).tolist())

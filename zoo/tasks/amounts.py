"""How a model's score stands for an amount: its loss, its value, and the shape of its intervals."""

import math

from torch import Tensor

from datamodules.core.scaling import FAR_FROM_ZERO
from datamodules.core.spec import GraphSpec

# Below e to this power of the mean, an expected amount is as good as 0.
_LEAST_SCORE = -12.0


class Linear:
    """The score is the standardised amount, learnt by squared error."""

    def __init__(self, spec: GraphSpec) -> None:
        self.mean, self.std = spec.target_mean, spec.target_std
        self.floor = 0.0 if spec.target_range and spec.target_range[0] >= 0 else -math.inf

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        return (scores - ((target - self.mean) / self.std).to(scores.dtype)).square()

    def values(self, scores: Tensor) -> Tensor:
        if abs(self.mean) > FAR_FROM_ZERO * self.std:
            scores = (scores.cpu() if scores.is_mps else scores).double()  # MPS has no float64.
        values = scores * self.std + self.mean
        return values.clamp(min=0) if self.floor == 0 else values

    def scores(self, values: Tensor) -> Tensor:
        """The inverse of `values`."""
        return (values - self.mean) / self.std

    def best_score(self, target: Tensor) -> Tensor:
        return (target.mean() - self.mean) / self.std

    def errors(self, predicted: Tensor, true: Tensor) -> Tensor:
        """In a unit that makes the errors of large and of small predictions alike."""
        return (predicted - true).abs()

    def ends(self, predicted: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest amount within this error."""
        return (predicted - error).clamp(min=self.floor), predicted + error


class LogLink(Linear):
    """The score is the logarithm of the expected amount, learnt by Tweedie's deviance.

    Its power is 1.5, which suits exact zeros beside a long tail.
    """

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.unit = self.mean or 1.0
        # Amounts that vary little would otherwise have tiny scores and losses.
        self.spread = min(self.std / self.unit, 1.0)
        self.greatest_score = math.log(max(spec.target_range[1] / self.unit, 1))

    def _relative(self, scores: Tensor) -> Tensor:
        scores = scores * self.spread
        # Past the amounts of training the exponential goes on as a line, so nothing explodes.
        inside = scores.clamp(_LEAST_SCORE, self.greatest_score)
        above, below = (scores - inside).clamp(min=0), (inside - scores).clamp(min=0)
        return inside.exp() * (1 + above) / (1 + below)

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        return (
            deviance(self._relative(scores), (target / self.unit).to(scores.dtype)) / self.spread**2
        )

    def values(self, scores: Tensor) -> Tensor:
        return self._relative(scores) * self.unit

    def scores(self, values: Tensor) -> Tensor:
        logs = (values / self.unit).clamp(min=1e-12).log()
        inside = logs.clamp(_LEAST_SCORE, self.greatest_score)
        return (inside + (logs - inside).sign() * (logs - inside).abs().expm1()) / self.spread

    def best_score(self, target: Tensor) -> Tensor:
        return (target.mean() / self.unit).log().clamp(min=_LEAST_SCORE) / self.spread

    def errors(self, predicted: Tensor, true: Tensor) -> Tensor:
        return deviance(predicted, true).sqrt() / 2

    def ends(self, predicted: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        root, reach = predicted.sqrt(), error * predicted**0.25
        return (root - reach).clamp(min=0).square(), (root + reach).square()


class Logged(Linear):
    """The score is the standardised log(1 + amount). Only stored models have it."""

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        return super().losses(scores, target.clamp(min=0).log1p())

    def values(self, scores: Tensor) -> Tensor:
        return super().values(scores).expm1().clamp(min=0)

    def scores(self, values: Tensor) -> Tensor:
        return super().scores(values.clamp(min=0).log1p())

    def best_score(self, target: Tensor) -> Tensor:
        return super().best_score(target.log1p())

    def errors(self, predicted: Tensor, true: Tensor) -> Tensor:
        return super().errors(predicted.log1p(), true.clamp(min=0).log1p())

    def ends(self, predicted: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = super().ends(predicted.log1p(), error)
        return lower.expm1().clamp(min=0), upper.expm1()


def scale_of(spec: GraphSpec) -> Linear:
    if spec.log_target and not spec.target_range:
        return Logged(spec)
    # Far from zero a logarithm is as good as a line, and would lose the amounts' last digits.
    is_far = spec.target_mean > FAR_FROM_ZERO * spec.target_std
    return (LogLink if spec.log_target and not is_far else Linear)(spec)


def deviance(expected: Tensor, true: Tensor) -> Tensor:
    """Tweedie's, with the power 1.5. A negative amount, which training never saw, counts as 0."""
    root = expected.sqrt()
    return 4 * (true.clamp(min=0).sqrt() - root).square() / root


def balance(predicted: Tensor, true: Tensor) -> float:
    """The factor that makes predictions add up, as far as luck cannot explain their gap."""
    gap, luck = (true - predicted).sum(), 4 * (true - predicted).square().sum()
    if gap.square() <= luck or true.sum() <= 0 or predicted.sum() <= 0:
        return 1.0
    return float(1 + gap * (1 - luck / gap.square()) / predicted.sum())

"""Regression of one amount, whose predictions are expected values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torchmetrics.functional import mean_squared_error, r2_score

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.core.wants import VALUES
from datamodules.errors import UsageError, check_range
from zoo.outputs.pictures import Picture, by_degree, interval_coverage, scatter
from zoo.outputs.tables import prediction_table
from zoo.tasks.amounts import Logged, balance, deviance, scale_of
from zoo.tasks.base import Metric, Task
from zoo.tasks.calibration import Calibration, error_bound, errors_needed, fit_errors, widening

_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def _r2(predicted: Tensor, true: Tensor) -> Tensor | None:
    if len(true) < 2:
        return None
    # R² is unchanged by units, but torchmetrics' sums are not: they cancel for a large mean,
    # and count as zero for a small spread.
    mean, spread = true.mean(), true.std()
    spread = spread.where(spread > 0, 1)
    return r2_score((predicted - mean) / spread, (true - mean) / spread)


def _amounts(target: Tensor) -> Tensor:
    """A target with bounds has each amount beside its side. See `Items`."""
    return target if target.ndim == 1 else target[:, 0]


def _meets_bound(predicted: Tensor, target: Tensor) -> Tensor:
    return (predicted - target[:, 0]) * target[:, 1] > 0


def _measured(scores: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Without the bounds, whose errors are not known."""
    return (
        (scores, target)
        if target.ndim == 1
        else (scores[kept := target[:, 1] == 0], target[kept, 0])
    )


class Regression(Task):
    """The loss is on the transformed target. Metrics and predictions are in the target's units."""

    wants = VALUES
    curves = headlines = ("mse",)
    out_width = 1
    output = ("values", "(nodes,)")
    table_options = ("coverage",)
    _level: float | None = None

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.scale = scale_of(spec)

    @property
    def level(self) -> float:
        """The share of true values that intervals should hold."""
        return self._level or self.calibration.get("coverage", 0.9)

    def set_coverage(self, level: float) -> None:
        check_range("--coverage", level, above=0, below=1)
        self._level = level

    def headline(self, data: GraphDataModule) -> str:
        # A few huge values would decide the squared error of a long-tailed target.
        logs = self.spec.profile and self.spec.log_target and self.headlines == ("mse",)
        return "d2" if logs else super().headline(data)

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        target = target.to(torch.promote_types(target.dtype, scores.dtype))
        losses = self.scale.losses(scores[:, 0], _amounts(target))
        if target.ndim == 1:
            return losses
        return losses * ~_meets_bound(self.scale.values(scores[:, 0]).to(target), target)

    @Metric(higher_is_better=False, about="mean squared error")
    def mse(self, scores: Tensor, target: Tensor) -> Tensor:
        return mean_squared_error(*self._exact(scores, target))

    @Metric(higher_is_better=False, about="root of mse, in the target's units")
    def rmse(self, scores: Tensor, target: Tensor) -> Tensor:
        return mean_squared_error(*self._exact(scores, target), squared=False)

    @Metric(higher_is_better=False, about="mean absolute error")
    def mae(self, scores: Tensor, target: Tensor) -> Tensor:
        predicted, true = self._exact(scores, target)
        return (predicted - true).abs().mean()

    @Metric(higher_is_better=True, about="share of variance explained; the mean scores 0")
    def r2(self, scores: Tensor, target: Tensor) -> Tensor | None:
        return _r2(*self._exact(scores, target))

    @Metric(higher_is_better=True, about="r2 of log(1 + target), which favours low guesses")
    def r2_log(self, scores: Tensor, target: Tensor) -> Tensor | None:
        if not self.spec.log_target:
            return None
        return _r2(*(values.clamp(min=0).log1p() for values in self._exact(scores, target)))

    @Metric(higher_is_better=True, about="as r2, by an error that suits a long tail")
    def d2(self, scores: Tensor, target: Tensor) -> Tensor | None:
        predicted, true = self._exact(scores, target)
        if not self.spec.log_target or true.mean() <= 0 or true.min() == true.max():
            return None
        own = deviance(predicted.clamp(min=1e-6 * true.mean()), true)
        return 1 - own.sum() / deviance(true.mean(), true).sum()

    def totals(self, scores: Tensor, target: Tensor) -> dict[str, float]:
        predicted, true = self._exact(scores, target)
        return {"predicted_total": float(predicted.sum()), "real_total": float(true.sum())}

    def _exact(self, scores: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted and the true values, in double precision. To pass a bound is to hit it."""
        predicted, true = self.predictions(scores.cpu().double()), target.cpu().double()
        if true.ndim == 1:
            return predicted, true
        return true[:, 0].where(_meets_bound(predicted, true), predicted), true[:, 0]

    @Metric(
        higher_is_better=True,
        percent=True,
        calibrated=True,
        about="share of true values inside their intervals",
    )
    def coverage(self, scores: Tensor, target: Tensor) -> float | None:
        return self._covered(scores, target, self.level)

    @Metric(higher_is_better=False, calibrated=True, about="mean width of the intervals")
    def interval_width(self, scores: Tensor, target: Tensor) -> Tensor | None:
        ends = self.intervals(self.predictions(scores.cpu()), doubt=scores)
        return (ends["upper"] - ends["lower"]).mean() if ends else None

    def _errors(self, scores: Tensor, target: Tensor) -> np.ndarray:
        errors = self.scale.errors(*self._exact(scores, target))
        return (errors / self._widening(scores, self.calibration)).numpy()

    def _widening(self, doubt: Tensor | None, fitted: Calibration) -> Tensor:
        """How many times wider each item's interval is than that of a familiar one."""
        if doubt is None or doubt.ndim < 3 or "usual_error" not in fitted:
            return torch.ones((), dtype=torch.float64)
        doubt, gaps = doubt.cpu().double(), None
        if doubt.shape[-1] > 2:
            mean, members = self.scale.values(doubt[:, 0, :1]), self.scale.values(doubt[:, 0, 2:])
            gaps = self.scale.errors(mean, members)
        return widening(doubt[:, 0, 1], gaps, fitted["usual_error"])

    def _covered(self, scores: Tensor, target: Tensor, level: float) -> float | None:
        scores, target = _measured(scores, target)
        if (bound := error_bound(self.calibration, level)) is None or not len(target):
            return None
        possible = (target >= self.scale.floor).cpu().numpy()
        return float(((self._errors(scores, target) <= bound) & possible).mean())

    def begin_calibration(
        self, sample: Callable[[], tuple[Tensor, Tensor]], target: Tensor
    ) -> None:
        # Tweedie's deviance leaves the total about a tenth too low, on the training items too.
        self.calibration = {}
        if self.spec.log_target:
            predicted, mean = self._exact(*sample())[0].mean(), _amounts(target).double().nanmean()
            if predicted > 0 and mean > 0:
                self.calibration = {"balance": float(mean / predicted)}

    def fit_calibration(self, scores: Tensor, target: Tensor, data: GraphDataModule) -> Calibration:
        (predicted, true), fitted = self._exact(scores, target), Calibration(coverage=self.level)
        if "balance" in self.calibration:
            factor = balance(predicted, true)
            fitted["balance"], predicted = factor * self.calibration["balance"], factor * predicted
        errors = self.scale.errors(predicted, true)
        if scores.ndim == 3:
            fitted["usual_error"] = float(errors.square().mean().sqrt())
            errors = errors / self._widening(scores, fitted)
        return fitted | fit_errors(_measured(errors, target.cpu())[0].numpy())

    def intervals(
        self, predictions: Tensor, level: float | None = None, doubt: Tensor | None = None
    ) -> dict[str, Tensor]:
        """`lower` and `upper`, or nothing if the calibration cannot vouch for this level."""
        if (bound := error_bound(self.calibration, level or self.level)) is None:
            return {}
        reach = (bound * self._widening(doubt, self.calibration)).to(predictions)
        lower, upper = self.scale.ends(predictions, reach)
        return {"lower": lower.minimum(predictions), "upper": upper.maximum(predictions)}

    def constant(self, target: Tensor) -> Tensor:
        return self.scale.best_score(_amounts(target).cpu().double()).reshape(1)

    def scores_of(self, answers: Tensor) -> Tensor:
        return self.scale.scores(answers.double())[:, None]

    def remarks(self) -> list[str]:
        lines = [self._about_intervals(self.level)] if self.calibration else []
        if isinstance(self.scale, Logged) and "balance" not in self.calibration:
            lines.append("This model predicts typical values, not totals. For those, train again.")
        return lines

    def _about_intervals(self, level: float) -> str:
        percent = f"{100 * level:.10g}%"
        if error_bound(self.calibration, level) is not None:
            return f"The intervals are made to hold {percent} of true values."
        if not self.calibration:
            return "This model has no intervals, since it was not calibrated. Train it again."
        return (
            f"Intervals that hold {percent} of true values take {errors_needed(level):,} "
            f"validation nodes, and this model had {self.calibration.get('count', 0):,}. "
            "Lower --coverage, or train with a larger --data.val_size."
        )

    def check_options(self, coverage: float | None = None, **options: Any) -> list[str]:
        super().check_options(**options)
        if coverage is None:
            return self.remarks()
        check_range("--coverage", coverage, above=0, below=1)
        if error_bound(self.calibration, coverage) is None:
            raise UsageError(self._about_intervals(coverage))
        return [self._about_intervals(coverage)]

    def predictions(self, output: Tensor) -> Tensor:
        values = self.scale.values(self.bare(output)[:, 0])
        return values * self.calibration["balance"] if "balance" in self.calibration else values

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        columns = self.columns(predictions, options.get("coverage"), options.get("doubt"))
        return prediction_table(data, columns)

    def columns(
        self, predictions: Tensor, level: float | None, doubt: Tensor | None
    ) -> dict[str, Tensor]:
        columns = {"prediction": predictions, **self.intervals(predictions, level, doubt)}
        return columns if (std := self.deviations(doubt)) is None else columns | {"std": std}

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        true, predicted = _amounts(target).numpy(), self.predictions(scores).double().numpy()
        shares = {level: self._covered(scores, target, level) for level in _LEVELS}
        known = {level: share for level, share in shares.items() if share is not None}
        return {
            "predictions": scatter(true, predicted),
            "error_by_degree": by_degree(degrees, np.abs(predicted - true), "mean absolute error"),
            **({"reliability": interval_coverage(known)} if known else {}),
        }

"""Node regression by mean squared error."""

from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor
from torchmetrics.functional import mean_absolute_error, mean_squared_error, r2_score

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError, check_range
from datamodules.wants import VALUES
from zoo.outputs.pictures import Picture, by_degree, interval_coverage, scatter
from zoo.outputs.tables import prediction_table
from zoo.tasks.base import Metric, Task
from zoo.tasks.calibration import error_bound, errors_needed, fit_errors

_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Regression(Task):
    """The loss is on the transformed target. Metrics and predictions are in the target's units."""

    wants = VALUES
    curves = headlines = ("mse",)
    out_width = 1
    output = ("values", "(nodes,)")
    table_options = ("coverage",)
    _level: float | None = None

    @property
    def level(self) -> float:
        """The share of true values that intervals should hold."""
        return self._level or self.calibration.get("coverage", 0.9)

    def set_coverage(self, level: float) -> None:
        check_range("--coverage", level, above=0, below=1)
        self._level = level

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        spec = self.spec
        target = target.to(scores.dtype)
        target = target.log1p() if spec.log_target else target
        return (scores[:, 0] - (target - spec.target_mean) / spec.target_std).square()

    @Metric(higher_is_better=False)
    def mse(self, scores: Tensor, target: Tensor) -> Tensor:
        return mean_squared_error(self.predictions(scores), target.to(scores.dtype))

    @Metric(higher_is_better=False)
    def rmse(self, scores: Tensor, target: Tensor) -> Tensor:
        return mean_squared_error(self.predictions(scores), target.to(scores.dtype), squared=False)

    @Metric(higher_is_better=False)
    def mae(self, scores: Tensor, target: Tensor) -> Tensor:
        return mean_absolute_error(self.predictions(scores), target.to(scores.dtype))

    @Metric(higher_is_better=True)
    def r2(self, scores: Tensor, target: Tensor) -> Tensor | None:
        if len(target) < 2:
            return None
        # R² is unchanged by units, but torchmetrics' sums are not: they cancel for a large mean,
        # and count as zero for a small spread.
        predicted, target = self.predictions(scores), target.to(scores.dtype)
        mean, spread = target.mean(), target.std()
        spread = spread.where(spread > 0, 1)
        return r2_score((predicted - mean) / spread, (target - mean) / spread)

    @Metric(higher_is_better=True, percent=True, calibrated=True)
    def coverage(self, scores: Tensor, target: Tensor) -> float | None:
        return self._covered(self._errors(scores, target), self.level)

    @Metric(higher_is_better=False, calibrated=True)
    def interval_width(self, scores: Tensor, target: Tensor) -> Tensor | None:
        ends = self.intervals(self.predictions(scores))
        return (ends["upper"] - ends["lower"]).mean() if ends else None

    def _errors(self, scores: Tensor, target: Tensor) -> np.ndarray:
        """On the scale that the model learnt, so that intervals grow with a logged target."""
        predicted, true = self.predictions(scores).cpu().double(), target.cpu().double()
        if self.spec.log_target:
            predicted, true = predicted.log1p(), true.log1p()
        return (predicted - true).abs().numpy()

    def _covered(self, errors: np.ndarray, level: float) -> float | None:
        bound = error_bound(self.calibration, level)
        return None if bound is None else float((errors <= bound).mean())

    def fit_calibration(
        self, scores: Tensor, target: Tensor, data: GraphDataModule
    ) -> dict[str, Any]:
        return {"coverage": self.level} | fit_errors(self._errors(scores, target))

    def intervals(self, predictions: Tensor, level: float | None = None) -> dict[str, Tensor]:
        """`lower` and `upper`, or nothing if the calibration cannot vouch for this level."""
        if (bound := error_bound(self.calibration, level or self.level)) is None:
            return {}
        if not self.spec.log_target:
            return {"lower": predictions - bound, "upper": predictions + bound}
        lower, upper = ((predictions.log1p() + shift).expm1() for shift in (-bound, bound))
        return {"lower": lower.clamp(min=0).minimum(predictions), "upper": upper}

    def constant(self, target: Tensor) -> Tensor:
        mean = (target.log1p() if self.spec.log_target else target).double().mean()
        return ((mean - self.spec.target_mean) / self.spec.target_std).reshape(1)

    def remarks(self) -> list[str]:
        return [self._about_intervals(self.level)] if self.calibration else []

    def _about_intervals(self, level: float) -> str:
        percent = f"{100 * level:.10g}%"
        if error_bound(self.calibration, level) is not None:
            return f"The intervals are made to hold {percent} of true values."
        if not self.calibration:
            return "This model has no intervals, since it was not calibrated. Train it again."
        return (
            f"Intervals that hold {percent} of true values take {errors_needed(level):,} "
            f"validation nodes, and this model had {self.calibration['count']:,}. "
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
        values = output[:, 0] * self.spec.target_std + self.spec.target_mean
        return values.expm1() if self.spec.log_target else values

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        ends = self.intervals(predictions, options.get("coverage"))
        return prediction_table(data, {"prediction": predictions, **ends})

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        true, predicted = target.numpy(), self.predictions(scores).double().numpy()
        errors = self._errors(scores, target)
        shares = {level: self._covered(errors, level) for level in _LEVELS}
        known = {level: share for level, share in shares.items() if share is not None}
        return {
            "predictions": scatter(true, predicted),
            "error_by_degree": by_degree(degrees, np.abs(predicted - true), "mean absolute error"),
            **({"reliability": interval_coverage(known)} if known else {}),
        }

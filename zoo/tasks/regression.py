"""Node regression by mean squared error."""

from torch import Tensor
from torchmetrics.functional import mean_absolute_error, mean_squared_error, r2_score

from zoo.tasks.base import Task


class Regression(Task):
    """The loss is on the transformed target. Metrics and predictions are in the target's units."""

    out_width = 1

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        spec = self.spec
        target = target.to(scores.dtype)
        target = target.log1p() if spec.log_target else target
        return (scores[:, 0] - (target - spec.target_mean) / spec.target_std).square()

    def metrics(self, scores: Tensor, target: Tensor, complete: bool) -> dict[str, Tensor]:
        predicted, target = self.predictions(scores), target.to(scores.dtype)
        metrics = {"mse": mean_squared_error(predicted, target)}
        if complete:
            metrics["rmse"] = metrics["mse"].sqrt()
            metrics["mae"] = mean_absolute_error(predicted, target)
            if len(target) > 1:
                # R² is unchanged by units, but torchmetrics' sums are not: they cancel for a
                # large mean, and count as zero for a small spread.
                mean, spread = target.mean(), target.std()
                spread = spread.where(spread > 0, 1)
                metrics["r2"] = r2_score((predicted - mean) / spread, (target - mean) / spread)
        return metrics

    def predictions(self, output: Tensor) -> Tensor:
        values = output[:, 0] * self.spec.target_std + self.spec.target_mean
        return values.expm1() if self.spec.log_target else values

"""Node regression by mean squared error."""

from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor
from torchmetrics.functional import mean_absolute_error, mean_squared_error, r2_score

from datamodules.base import GraphDataModule
from datamodules.wants import VALUES
from zoo.outputs.pictures import Picture, by_degree, scatter
from zoo.outputs.tables import prediction_table
from zoo.tasks.base import Metric, Task


class Regression(Task):
    """The loss is on the transformed target. Metrics and predictions are in the target's units."""

    wants = VALUES
    curves = headlines = ("mse",)
    out_width = 1
    output = ("values", "(nodes,)")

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

    def predictions(self, output: Tensor) -> Tensor:
        values = output[:, 0] * self.spec.target_std + self.spec.target_mean
        return values.expm1() if self.spec.log_target else values

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        return prediction_table(data, {"prediction": predictions})

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        true, predicted = target.numpy(), self.predictions(scores).double().numpy()
        return {
            "predictions": scatter(true, predicted),
            "error_by_degree": by_degree(degrees, np.abs(predicted - true), "mean absolute error"),
        }

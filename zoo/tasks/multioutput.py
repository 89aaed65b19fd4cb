"""Several amounts, each learnt and measured as a regression of its own would be."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.graphs.spec import GraphSpec
from datamodules.wants import OUTPUTS
from zoo.outputs.pictures import Picture
from zoo.outputs.tables import prediction_table
from zoo.tasks.base import Metric
from zoo.tasks.regression import Regression
from zoo.tasks.several import SeveralTargets


class MultiOutput(SeveralTargets):
    wants = OUTPUTS
    # The targets' units may differ, and only R² and the loss have none.
    curves = ("r2",)
    headlines = ("r2", "loss")
    output = ("values", "(nodes, {width})")

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        scalings = ({k: v for k, v in target.items() if k != "name"} for target in spec.targets)
        self.singles = [Regression(replace(spec, targets=[], **terms)) for terms in scalings]

    def known(self, target: Tensor) -> Tensor:
        return ~target.isnan()

    def entry_losses(self, scores: Tensor, target: Tensor) -> Tensor:
        columns = zip(self.singles, scores.split(1, dim=1), target.T, strict=True)
        return torch.stack([single.losses(*column) for single, *column in columns], dim=1)

    @Metric(higher_is_better=False)
    def mse(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._single, "mse"), scores, target)

    @Metric(higher_is_better=False)
    def rmse(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._single, "rmse"), scores, target)

    @Metric(higher_is_better=False)
    def mae(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._single, "mae"), scores, target)

    @Metric(higher_is_better=True)
    def r2(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._single, "r2"), scores, target)

    def _single(self, metric: str, index: int, scores: Tensor, target: Tensor) -> Tensor | None:
        return self.singles[index].measure(scores[:, None], target, [metric]).get(metric)

    def predictions(self, output: Tensor) -> Tensor:
        columns = zip(self.singles, output.split(1, dim=1), strict=True)
        return torch.stack([single.predictions(column) for single, column in columns], dim=1)

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        columns = zip(self.names, predictions.T, strict=True)
        return prediction_table(data, {f"prediction_{name}": values for name, values in columns})

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        return self._pictures("R²", partial(self._single, "r2"), scores, target, degrees)

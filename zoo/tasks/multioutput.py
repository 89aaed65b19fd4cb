"""Several amounts, each learnt and measured as a regression of its own would be."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.core.wants import OUTPUTS
from datamodules.errors import UsageError, check_range
from zoo.outputs.pictures import Picture
from zoo.outputs.tables import prediction_table
from zoo.tasks.base import Metric
from zoo.tasks.calibration import Calibration
from zoo.tasks.regression import Regression
from zoo.tasks.several import SeveralTargets


class MultiOutput(SeveralTargets):
    wants = OUTPUTS
    # The targets' units may differ, and only R² and the loss have none.
    curves = ("r2",)
    headlines = ("r2", "loss")
    output = ("values", "(nodes, {width})")
    table_options = ("coverage",)

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.singles = [
            Regression(
                replace(
                    spec,
                    targets=[],
                    log_target=each["log_target"],
                    target_mean=each["target_mean"],
                    target_std=each["target_std"],
                    target_range=each.get("target_range", []),
                )
            )
            for each in spec.targets
        ]

    def set_coverage(self, level: float) -> None:
        for single in self.singles:
            single.set_coverage(level)

    def known(self, target: Tensor) -> Tensor:
        return ~(target if target.ndim == 2 else target[..., 0]).isnan()

    def entry_losses(self, scores: Tensor, target: Tensor) -> Tensor:
        columns = zip(self.singles, scores.split(1, dim=1), target.unbind(1), strict=True)
        return torch.stack([single.losses(*column) for single, *column in columns], dim=1)

    @Metric(higher_is_better=False, about="mean squared error")
    def mse(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._single, "mse"), scores, target)

    @Metric(higher_is_better=False, about="root of mse, in the target's units")
    def rmse(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._single, "rmse"), scores, target)

    @Metric(higher_is_better=False, about="mean absolute error")
    def mae(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._single, "mae"), scores, target)

    @Metric(higher_is_better=True, about="share of variance explained; the mean scores 0")
    def r2(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._single, "r2"), scores, target)

    @Metric(
        higher_is_better=True,
        percent=True,
        calibrated=True,
        about="share of true values inside their intervals",
    )
    def coverage(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._single, "coverage"), scores, target)

    @Metric(higher_is_better=False, calibrated=True, about="mean width of the intervals")
    def interval_width(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._single, "interval_width"), scores, target)

    def totals(self, scores: Tensor, target: Tensor) -> dict[str, float]:
        return {
            f"{key}_{self.names[index]}": total
            for index, (column, values) in enumerate(self.columns(scores, target))
            for key, total in self._calibrated(index).totals(column[:, None], values).items()
        }

    def _single(
        self, metric: str, index: int, scores: Tensor, target: Tensor
    ) -> Tensor | float | None:
        return self._calibrated(index).measure(scores[:, None], target, [metric]).get(metric)

    def _calibrated(self, index: int) -> Regression:
        """One target's task, with its part of the present calibration."""
        single = self.singles[index]
        single.calibration = self.calibration["targets"][index] if self.calibration else {}
        return single

    def begin_calibration(
        self, sample: Callable[[], tuple[Tensor, Tensor]], target: Tensor
    ) -> None:
        if any(single.spec.log_target for single in self.singles):
            for index, (scores, true) in enumerate(self.columns(*sample())):
                own = partial(tuple, (scores[:, None], true))
                self.singles[index].begin_calibration(own, target[:, index])  # type: ignore[arg-type]
            self.calibration = {"targets": [single.calibration for single in self.singles]}

    def fit_calibration(self, scores: Tensor, target: Tensor, data: GraphDataModule) -> Calibration:
        fitted = [
            self._calibrated(index).fit_calibration(column[:, None], values, data)
            for index, (column, values) in enumerate(self.columns(scores, target))
        ]
        return {"targets": fitted}

    def constant(self, target: Tensor) -> Tensor:
        columns = zip(self.singles, self.columns(target, target), strict=True)
        return torch.cat([single.constant(values) for single, (_, values) in columns])

    def remarks(self) -> list[str]:
        return super().remarks() + self.check_options()

    def check_options(self, coverage: float | None = None, **options: Any) -> list[str]:
        super().check_options(**options)
        check_range("--coverage", coverage, above=0, below=1)
        said: dict[str, list[str]] = {}
        for index, name in enumerate(self.names):
            try:
                for line in self._calibrated(index).check_options(coverage):
                    said.setdefault(line, []).append(repr(name))
            except UsageError as error:
                raise UsageError(f"For {name!r}: {error}") from None
        if len(said) == 1:
            return list(said)
        return [
            f"For {', '.join(names[:5])}{' and more' * (len(names) > 5)}: {line}"
            for line, names in said.items()
        ]

    def predictions(self, output: Tensor) -> Tensor:
        columns = enumerate(output.split(1, dim=1))
        values = [self._calibrated(index).predictions(column) for index, column in columns]
        return torch.stack([each.cpu() if each.is_mps else each for each in values], dim=1)

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        columns, doubt = dict[str, Tensor](), options.get("doubt")
        for index, (name, values) in enumerate(zip(self.names, predictions.T, strict=True)):
            own = None if doubt is None else doubt[:, index, None]
            single = self._calibrated(index).columns(values, options.get("coverage"), own)
            columns |= {f"{kind}_{name}": column for kind, column in single.items()}
        return prediction_table(data, columns)

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        return self._pictures("R²", partial(self._single, "r2"), self.bare(scores), target, degrees)

"""Several labels of two classes each, by binary cross entropy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torchmetrics.functional import classification as measure

from datamodules.base import GraphDataModule
from datamodules.core.several_targets import says_yes_or_no
from datamodules.core.spec import GraphSpec
from datamodules.core.wants import LABELS
from datamodules.errors import check_range
from zoo.outputs.pictures import Picture, reliability
from zoo.outputs.tables import prediction_table
from zoo.tasks.base import Metric, tensor_like
from zoo.tasks.calibration import WEIGHTS_REMARK, Calibration, calibration_error, fit_temperature
from zoo.tasks.link import ranked_area
from zoo.tasks.several import SeveralTargets


class MultiLabel(SeveralTargets):
    """Each output is the log-odds of its label's positive class, and is calibrated on its own."""

    wants = LABELS
    curves = ("auroc",)
    headlines = ("auroc", "loss")
    output = ("probabilities", "(nodes, {width})")
    table_options = ("threshold",)

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.positive = [target["positive"] for target in spec.targets]
        self.weights = [target["weights"] for target in spec.targets]

    def known(self, target: Tensor) -> Tensor:
        return target >= 0

    def entry_losses(self, scores: Tensor, target: Tensor) -> Tensor:
        holds = (target == tensor_like(self.positive, target)).to(scores.dtype)
        weight = tensor_like(self.weights, scores).T.gather(0, target)
        return binary_cross_entropy_with_logits(scores, holds, weight, reduction="none")

    @Metric(higher_is_better=True, percent=True, about="accuracy: share predicted right")
    def acc(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._of_decisions, measure.binary_accuracy), scores, target)

    @Metric(
        higher_is_better=True,
        percent=True,
        about="balance of precision and recall, each label counting alike",
    )
    def f1_macro(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._of_decisions, measure.binary_f1_score), scores, target)

    @Metric(
        higher_is_better=True,
        percent=True,
        about="balance of precision and recall, over all labels at once",
    )
    def f1_micro(self, scores: Tensor, target: Tensor) -> Tensor:
        known, holds = self.known(target), target == tensor_like(self.positive, target)
        return measure.binary_f1_score((scores > 0)[known].long(), holds[known].long())

    @Metric(
        higher_is_better=True, percent=True, about="chance that a positive outscores a negative"
    )
    def auroc(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._of_order, measure.binary_auroc), scores, target)

    @Metric(
        higher_is_better=True,
        percent=True,
        about="average precision: how pure a label's top scores are",
    )
    def ap(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._of_order, measure.binary_average_precision), scores, target)

    @Metric(higher_is_better=False, calibrated=True, about="gap between confidence and accuracy")
    def ece(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(self._calibration_error, self.predictions(scores), target)

    def _calibration_error(self, index: int, chances: Tensor, target: Tensor) -> Tensor:
        right = (chances > 0.5) == (target == self.positive[index])
        return calibration_error(chances.maximum(1 - chances), right)

    def _of_decisions(self, metric: Callable, index: int, scores: Tensor, target: Tensor) -> Tensor:
        return metric((scores > 0).long(), (target == self.positive[index]).long())

    def _of_order(
        self, area: Callable, index: int, scores: Tensor, target: Tensor
    ) -> Tensor | None:
        holds = target == self.positive[index]
        return ranked_area(area, scores, holds) if holds.any() and not holds.all() else None

    def uncalibrated(self, data: GraphDataModule) -> Calibration:
        pairs = zip(self.weights, self.positive, strict=True)
        offsets = [float(np.log(each[1 - positive] / each[positive])) for each, positive in pairs]
        return {"offsets": offsets} if any(offsets) else {}

    def fit_calibration(self, scores: Tensor, target: Tensor, data: GraphDataModule) -> Calibration:
        temperatures, offsets = [], []
        for index, (odds, classes) in enumerate(self.columns(scores, target)):
            positive = self.positive[index]
            weights = np.array(self.weights[index])[[1 - positive, positive]]
            fitted = Calibration(temperature=1.0, offsets=(-np.log(weights)).tolist())
            if len(odds):
                both = torch.stack([torch.zeros_like(odds), odds], 1).numpy()
                holds = (classes == positive).long().numpy()
                fitted |= fit_temperature(both, holds, weights if np.ptp(weights) else None)
            temperatures.append(fitted["temperature"])
            offsets.append(float(np.diff(fitted["offsets"])[0]))
        return {"temperatures": temperatures, "offsets": offsets}

    def calibrated(self, output: Tensor) -> Tensor:
        if temperatures := self.calibration.get("temperatures"):
            output = output / tensor_like(temperatures, output)
        offsets = self.calibration.get("offsets")
        return output + tensor_like(offsets, output) if offsets else output

    def constant(self, target: Tensor) -> Tensor:
        holds = (target == tensor_like(self.positive, target)).sum(0)
        return (holds.clamp(0.5) / (self.known(target).sum(0) - holds).clamp(0.5)).log()

    def remarks(self) -> list[str]:
        lines = ["auroc and ap skip a label of which a split holds one class."]
        if any(self.calibration.get("offsets", ())):
            lines.append(WEIGHTS_REMARK)
        return super().remarks() + lines

    def predictions(self, output: Tensor) -> Tensor:
        return self.calibrated(output).sigmoid()

    def decide(self, predictions: Tensor, threshold: float | None = None) -> Tensor:
        """With a threshold, each label's positive class wherever its probability reaches it."""
        if threshold is None:
            # The encoder's own choice: what a score of 0 becomes divides the classes.
            holds = predictions > self.predictions(torch.zeros_like(predictions))
        else:
            holds = predictions >= threshold
        positive = tensor_like(self.positive, predictions).long()
        return positive.where(holds, 1 - positive)

    def check_options(self, threshold: float | None = None, **options: Any) -> list[str]:
        super().check_options(**options)
        if threshold is None:
            return []
        check_range("--threshold", threshold, at_least=0, at_most=1)
        kind = "probability" if "temperatures" in self.calibration else "uncalibrated probability"
        return [
            f"Each label's positive class is chosen where its {kind} is at least {threshold:g}."
        ]

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        deviations = self.deviations(options.pop("doubt", None))
        columns, chosen = {}, self.decide(predictions, **options).numpy()
        for index, target in enumerate(self.spec.targets):
            name, classes = target["name"], target["classes"]
            event = name if says_yes_or_no(classes) else f"{name}={classes[target['positive']]}"
            columns[f"prediction_{name}"] = pa.array(classes, pa.string()).take(chosen[:, index])
            columns[f"prob_{event}"] = predictions[:, index]
            columns |= {} if deviations is None else {f"std_{name}": deviations[:, index]}
        return prediction_table(data, columns)

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        auroc = partial(self._of_order, measure.binary_auroc)
        known, holds = self.known(target), target == tensor_like(self.positive, target)
        stated = self.predictions(scores)[known].double().numpy()
        return self._pictures("AUROC", auroc, scores, target, degrees) | {
            "reliability": reliability(stated, holds[known].numpy(), "a label's positive class")
        }

    def disagreement(self, outputs: Tensor, temperature: float) -> Tensor:
        """GRAND's loss, for each label on its own."""
        probabilities = outputs.sigmoid()
        consensus = (probabilities.detach().mean(0).logit() / temperature).sigmoid()
        return 2 * (probabilities - consensus).square().mean()

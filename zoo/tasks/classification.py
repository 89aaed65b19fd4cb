"""Node classification by cross entropy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torchmetrics.functional import classification as measure

from datamodules.base import GraphDataModule
from datamodules.graphs.spec import GraphSpec
from datamodules.wants import CLASSES
from zoo.outputs.pictures import Picture, by_degree, confusion
from zoo.outputs.tables import prediction_table
from zoo.tasks.base import Metric, Task


class Classification(Task):
    wants = CLASSES
    monitor = "val/acc"
    curves = headlines = ("acc",)
    output = ("probabilities", "(nodes, {width})")

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.out_width = spec.num_classes

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        if scores.device.type == "cpu" and scores.shape[1] < 16:
            # Rows this short do not fill a vector register, so run along the nodes instead.
            return cross_entropy(scores.t()[None], target[None], reduction="none")[0]
        return cross_entropy(scores, target, reduction="none")

    @Metric(higher_is_better=True, percent=True)
    def acc(self, scores: Tensor, target: Tensor) -> Tensor:
        # torchmetrics averages over classes unless told otherwise.
        labels = (scores.argmax(1), target, self.spec.num_classes)
        return measure.multiclass_accuracy(*labels, "micro", validate_args=False)

    @Metric(higher_is_better=True, percent=True)
    def f1_macro(self, scores: Tensor, target: Tensor) -> Tensor:
        labels = (scores.argmax(1), target, self.spec.num_classes)
        return measure.multiclass_f1_score(*labels, "macro", validate_args=False)

    @Metric(higher_is_better=True, percent=True)
    def auroc(self, scores: Tensor, target: Tensor) -> Tensor | None:
        return self._mean_area(measure.binary_auroc, scores, target)

    @Metric(higher_is_better=True, percent=True)
    def ap(self, scores: Tensor, target: Tensor) -> Tensor | None:
        return self._mean_area(measure.binary_average_precision, scores, target)

    def _mean_area(self, area: Callable, scores: Tensor, target: Tensor) -> Tensor | None:
        if len(present := target.unique().tolist()) < 2:
            return None
        probabilities = scores.softmax(1)
        positives = [self.spec.rarer_class] if self.spec.num_classes == 2 else present
        areas = [area(probabilities[:, k], (target == k).long()) for k in positives]
        return torch.stack(areas).mean()

    def remarks(self) -> list[str]:
        names, rarer = self.spec.class_names or [], self.spec.rarer_class
        return [f"ap is for the rarer class, {names[rarer]!r}."] if len(names) == 2 else []

    def predictions(self, output: Tensor) -> Tensor:
        return output.softmax(1)

    def plain_output(self, output: Tensor) -> Tensor:
        return output

    def decide(self, predictions: Tensor) -> Tensor:
        return predictions.argmax(1)

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        names, chosen = self.spec.class_names or [], self.decide(predictions).numpy()
        columns = {"prediction": pa.array(names, pa.string()).take(chosen)}
        columns |= {f"prob_{name}": predictions[:, index] for index, name in enumerate(names)}
        return prediction_table(data, columns)

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        true, predicted = target.numpy(), self.decide(self.predictions(scores)).numpy()
        return {
            "predictions": confusion(true, predicted, self.spec.class_names or []),
            "error_by_degree": by_degree(degrees, predicted != true, "error rate"),
        }

    def disagreement(self, outputs: Tensor, temperature: float) -> Tensor:
        """GRAND's loss: the squared distance from the sharpened mean prediction."""
        # Classes go before nodes: softmax is several times quicker along the longer rows.
        probabilities = outputs.transpose(1, 2).softmax(1)
        consensus = (probabilities.detach().mean(0).log() / temperature).softmax(0)
        return (probabilities - consensus).square().sum(1).mean()

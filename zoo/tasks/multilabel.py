"""Several labels of two classes each, by binary cross entropy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torchmetrics.functional import classification as measure

from datamodules.base import GraphDataModule
from datamodules.graphs.spec import GraphSpec
from datamodules.graphs.targets import says_yes_or_no
from datamodules.wants import LABELS
from zoo.outputs.pictures import Picture
from zoo.outputs.tables import prediction_table
from zoo.tasks.base import Metric
from zoo.tasks.link import ranked_area
from zoo.tasks.several import SeveralTargets


class MultiLabel(SeveralTargets):
    """Each output is the log-odds of its label's positive class."""

    wants = LABELS
    curves = ("auroc",)
    headlines = ("auroc", "loss")
    output = ("probabilities", "(nodes, {width})")

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.positive = [target["positive"] for target in spec.targets]
        self.weights = [target["weights"] for target in spec.targets]

    def known(self, target: Tensor) -> Tensor:
        return target >= 0

    def entry_losses(self, scores: Tensor, target: Tensor) -> Tensor:
        holds = (target == target.new_tensor(self.positive)).to(scores.dtype)
        weight = scores.new_tensor(self.weights).T.gather(0, target)
        return binary_cross_entropy_with_logits(scores, holds, weight, reduction="none")

    @Metric(higher_is_better=True, percent=True)
    def acc(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._of_decisions, measure.binary_accuracy), scores, target)

    @Metric(higher_is_better=True, percent=True)
    def f1_macro(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._of_decisions, measure.binary_f1_score), scores, target)

    @Metric(higher_is_better=True, percent=True)
    def f1_micro(self, scores: Tensor, target: Tensor) -> Tensor:
        known, holds = self.known(target), target == target.new_tensor(self.positive)
        return measure.binary_f1_score((scores > 0)[known].long(), holds[known].long())

    @Metric(higher_is_better=True, percent=True)
    def auroc(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._of_order, measure.binary_auroc), scores, target)

    @Metric(higher_is_better=True, percent=True)
    def ap(self, scores: Tensor, target: Tensor) -> float | None:
        return self.mean(partial(self._of_order, measure.binary_average_precision), scores, target)

    def _of_decisions(self, metric: Callable, index: int, scores: Tensor, target: Tensor) -> Tensor:
        return metric((scores > 0).long(), (target == self.positive[index]).long())

    def _of_order(
        self, area: Callable, index: int, scores: Tensor, target: Tensor
    ) -> Tensor | None:
        holds = target == self.positive[index]
        return ranked_area(area, scores, holds) if holds.any() and not holds.all() else None

    def remarks(self) -> list[str]:
        return [*super().remarks(), "auroc and ap skip a label of which a split holds one class."]

    def predictions(self, output: Tensor) -> Tensor:
        return output.sigmoid()

    def decide(self, predictions: Tensor) -> Tensor:
        positive = predictions.new_tensor(self.positive).long()
        return positive.where(predictions > 0.5, 1 - positive)

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        columns, chosen = {}, self.decide(predictions).numpy()
        for index, target in enumerate(self.spec.targets):
            name, classes = target["name"], target["classes"]
            event = name if says_yes_or_no(classes) else f"{name}={classes[target['positive']]}"
            columns[f"prediction_{name}"] = pa.array(classes, pa.string()).take(chosen[:, index])
            columns[f"prob_{event}"] = predictions[:, index]
        return prediction_table(data, columns)

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        auroc = partial(self._of_order, measure.binary_auroc)
        return self._pictures("AUROC", auroc, scores, target, degrees)

    def disagreement(self, outputs: Tensor, temperature: float) -> Tensor:
        """GRAND's loss, for each label on its own."""
        probabilities = outputs.sigmoid()
        consensus = (probabilities.detach().mean(0).logit() / temperature).sigmoid()
        return 2 * (probabilities - consensus).square().mean()

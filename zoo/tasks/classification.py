"""Node classification by cross entropy."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torchmetrics.functional import classification as measure

from datamodules.graphs.spec import GraphSpec
from zoo.tasks.base import Task


class Classification(Task):
    monitor = "val/acc"
    mode = "max"

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.out_width = spec.num_classes

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        if scores.device.type == "cpu" and scores.shape[1] < 16:
            # Rows this short do not fill a vector register, so run along the nodes instead.
            return cross_entropy(scores.t()[None], target[None], reduction="none")[0]
        return cross_entropy(scores, target, reduction="none")

    def metrics(self, scores: Tensor, target: Tensor, complete: bool) -> dict[str, Tensor]:
        labels = (scores.argmax(1), target, self.spec.num_classes)
        # torchmetrics averages over classes unless told otherwise.
        metrics = {"acc": measure.multiclass_accuracy(*labels, "micro", validate_args=False)}
        if not complete:
            return metrics
        metrics["f1_macro"] = measure.multiclass_f1_score(*labels, "macro", validate_args=False)
        present = target.unique().tolist()
        if len(present) > 1:
            probabilities = scores.softmax(1)
            positives = [self.spec.rarer_class] if self.spec.num_classes == 2 else present
            for name, area in (
                ("auroc", measure.binary_auroc),
                ("ap", measure.binary_average_precision),
            ):
                areas = [area(probabilities[:, k], (target == k).long()) for k in positives]
                metrics[name] = torch.stack(areas).mean()
        return metrics

    def predictions(self, output: Tensor) -> Tensor:
        return output.softmax(1)

    def decide(self, predictions: Tensor) -> Tensor:
        return predictions.argmax(1)

    def disagreement(self, outputs: Tensor, temperature: float) -> Tensor:
        """GRAND's loss: the squared distance from the sharpened mean prediction."""
        # Classes go before nodes: softmax is several times quicker along the longer rows.
        probabilities = outputs.transpose(1, 2).softmax(1)
        consensus = (probabilities.detach().mean(0).log() / temperature).softmax(0)
        return (probabilities - consensus).square().sum(1).mean()

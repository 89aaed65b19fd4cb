"""Node classification by cross entropy."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot
from torchmetrics.functional import classification as measure

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch
from datamodules.core.spec import GraphSpec
from datamodules.core.wants import CLASSES
from datamodules.errors import UsageError, check_range
from zoo.ops import entropy
from zoo.outputs.pictures import Picture, by_degree, confusion, precision_recall, reliability
from zoo.outputs.tables import prediction_table
from zoo.tasks.base import Metric, Task, tensor_like
from zoo.tasks.calibration import WEIGHTS_REMARK, Calibration, calibration_error, fit_temperature
from zoo.tasks.link import ranked_area

# With fewer validation nodes of the rarer class, AUROC soon ties at its best.
_FEW_POSITIVES, _FEW_TO_COUNT = 10, 50
_OF_ORDER = ("val/auroc", "val/ap")


def _telling_monitor(spec: GraphSpec) -> str:
    """Accuracy hardly moves while one class is always the likeliest."""
    profile = spec.profile
    if spec.num_classes == 2:
        return "val/auroc" if profile["validation_minority"] >= _FEW_POSITIVES else "val/loss"
    if spec.vectors and profile["validation_minority"] < _FEW_TO_COUNT:
        return "val/loss"  # Accuracy peaks by luck, before the learned vectors have settled.
    return "val/acc" if 2 * profile["minority"] >= profile["labels"] else "val/loss"


def _log_odds(scores: Tensor) -> Tensor:
    """Of each class against the rest. They order the nodes even where probabilities round to 1."""
    scores = scores.cpu().double()
    best, first = scores.max(1, keepdim=True)
    others = scores.scatter(1, first, -torch.inf).logsumexp(1, keepdim=True)
    logs = scores.log_softmax(1)
    return (logs - (-logs.exp()).log1p()).scatter(1, first, best - others)


class Classification(Task):
    """The loss is on the encoder's scores. Probabilities, and their metrics, are calibrated.

    Attributes:
        positive: The class that `auroc`, `ap` and a threshold are about, if there is one.
    """

    wants = CLASSES
    monitor = "val/acc"
    curves: tuple[str, ...] = ("acc",)
    headlines = ("acc",)
    output = ("probabilities", "(nodes, {width})")
    table_options = ("threshold",)

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.out_width = spec.num_classes
        self.positive = spec.positive
        if spec.profile and self.monitor == Classification.monitor:
            self.monitor = _telling_monitor(spec)
            self.curves = tuple(dict.fromkeys([*self.curves, self.monitor.partition("/")[2]]))

    def headline(self, data: GraphDataModule) -> str:
        return self.curves[-1] if self.curves != type(self).curves else super().headline(data)

    def follow(self, data: GraphDataModule) -> None:
        named = data.positive_class(self.spec.class_names)
        self.positive = self.spec.positive if named is None else named

    def batch_loss(self, scores: Tensor, batch: Batch) -> Tensor:
        usual = getattr(self.losses, "__func__", None) is Classification.losses
        if usual and batch.weight is None and entropy.suits(scores, batch.target):
            return entropy.total(scores, batch.target, batch.loss_scale)
        return super().batch_loss(scores, batch)

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        if scores.is_cpu and scores.shape[1] < 16 and scores.shape[0] >= 128:
            # Rows this short do not fill a vector register, so run along the nodes instead.
            return cross_entropy(scores.t()[None], target[None], reduction="none")[0]
        return cross_entropy(scores, target, reduction="none")

    @Metric(higher_is_better=True, percent=True, about="accuracy: share predicted right")
    def acc(self, scores: Tensor, target: Tensor) -> Tensor:
        return (self._chosen(scores) == target).float().mean()

    @Metric(
        higher_is_better=True,
        percent=True,
        about="balance of precision and recall, each class counting alike",
    )
    def f1_macro(self, scores: Tensor, target: Tensor) -> Tensor:
        # On MPS and in deterministic mode, torchmetrics would allocate nodes × classes².
        chosen, true = self._chosen(scores).cpu(), target.cpu()
        count = partial(torch.bincount, minlength=self.spec.num_classes)
        sizes = count(chosen) + count(true)
        return (2 * count(true[chosen == true]) / sizes)[sizes > 0].mean()

    @Metric(
        higher_is_better=True,
        percent=True,
        about="chance that a class's member outscores a non-member",
    )
    def auroc(self, scores: Tensor, target: Tensor) -> Tensor | None:
        return self._mean_area(measure.binary_auroc, scores, target)

    @Metric(
        higher_is_better=True,
        percent=True,
        about="average precision: how pure a class's top scores are",
    )
    def ap(self, scores: Tensor, target: Tensor) -> Tensor | None:
        return self._mean_area(measure.binary_average_precision, scores, target)

    @Metric(higher_is_better=False, calibrated=True, about="gap between confidence and accuracy")
    def ece(self, scores: Tensor, target: Tensor) -> Tensor:
        confidence, chosen = self.predictions(scores).max(1)
        return calibration_error(confidence, chosen == target).to(scores)

    def _chosen(self, scores: Tensor) -> Tensor:
        return (self.calibrated(scores) if "shifts" in self.calibration else scores).argmax(1)

    def _mean_area(self, area: Callable, scores: Tensor, target: Tensor) -> Tensor | None:
        present = target.unique().tolist()
        positives = present if self.positive is None else [self.positive]
        if len(present) < 2 or positives[0] not in present:
            return None
        # Of two classes, calibration keeps the order.
        odds = _log_odds(self.calibrated(scores) if self.spec.num_classes > 2 else scores)
        areas = [ranked_area(area, odds[:, k], target == k) for k in positives]
        return torch.stack(areas).mean()

    def uncalibrated(self, data: GraphDataModule) -> Calibration:
        weights = data.weight_of_class
        return {} if weights is None else {"offsets": (-np.log(weights)).tolist()}

    def fit_calibration(self, scores: Tensor, target: Tensor, data: GraphDataModule) -> Calibration:
        fit = partial(fit_temperature, scores.numpy(), target.numpy())
        weights, spec = data.weight_of_class, self.spec
        if spec.profile and spec.num_classes == 2 and self.monitor in _OF_ORDER and weights is None:
            # An epoch that was kept for its order of the nodes may draw the line anywhere in it.
            fitted = fit(np.ones(2))
            return {"temperature": fitted["temperature"], "shifts": fitted["offsets"]}
        return fit(weights)

    def calibration_changes(self, names: Collection[str]) -> bool:
        # A temperature keeps each node's order of classes, and of two classes the order of nodes.
        reorders = self.spec.num_classes > 2 and not {"auroc", "ap"}.isdisjoint(names)
        return reorders or super().calibration_changes(names)

    def calibrated(self, output: Tensor) -> Tensor:
        if temperature := self.calibration.get("temperature"):
            output = output / temperature
        if offsets := self.calibration.get("offsets") or self.calibration.get("shifts"):
            output = output + tensor_like(offsets, output)
        return output

    def constant(self, target: Tensor) -> Tensor:
        return (target.bincount(minlength=self.spec.num_classes).clamp(0.5) / len(target)).log()

    def scores_of(self, answers: Tensor) -> Tensor:
        return one_hot(answers, self.spec.num_classes).double().clamp(min=1e-9).log()

    def remarks(self) -> list[str]:
        names, lines = self.spec.class_names or [], []
        if self.positive is not None and len(names) > 2:
            lines.append(f"auroc and ap are for {names[self.positive]!r} against the rest.")
        elif self.positive is not None:
            which = "rarer" if self.positive == self.spec.rarer_class else "positive"
            lines.append(f"ap is for the {which} class, {names[self.positive]!r}.")
        if "offsets" in self.calibration:
            lines.append(WEIGHTS_REMARK)
        return lines

    def predictions(self, output: Tensor) -> Tensor:
        return self.calibrated(output).softmax(1)

    def plain_output(self, output: Tensor) -> Tensor:
        return self.calibrated(output)

    def decide(self, predictions: Tensor, threshold: float | None = None) -> Tensor:
        """With a threshold, the positive class wherever its probability reaches it."""
        if threshold is not None:
            positive, others = self._thresholded(threshold), predictions.clone()
            others[:, positive] = -1
            return self.decide(others).masked_fill(predictions[:, positive] >= threshold, positive)
        if not (offsets := self.calibration.get("offsets")):
            return predictions.argmax(1)
        # The encoder's own choice. Its ties go to the first class, whatever the rounding.
        leaning = predictions / tensor_like(offsets, predictions).exp()
        return (leaning >= leaning.amax(1, keepdim=True) * (1 - 1e-6)).byte().argmax(1)

    def _thresholded(self, threshold: float) -> int:
        check_range("--threshold", threshold, at_least=0, at_most=1)
        if self.positive is None:
            raise UsageError(
                f"--threshold is about one class, and this model has {self.spec.num_classes}. "
                "Name it with --data.positive."
            )
        return self.positive

    def check_options(self, threshold: float | None = None, **options: Any) -> list[str]:
        super().check_options(**options)
        if threshold is None:
            return []
        name = (self.spec.class_names or [])[self._thresholded(threshold)]
        kind = "probability" if "temperature" in self.calibration else "uncalibrated probability"
        return [f"The prediction is {name!r} where its {kind} is at least {threshold:g}."]

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        deviations = self.deviations(options.pop("doubt", None))
        names, chosen = self.spec.class_names or [], self.decide(predictions, **options).numpy()
        columns = {"prediction": pa.array(names, pa.string()).take(chosen)}
        columns |= {f"prob_{name}": predictions[:, index] for index, name in enumerate(names)}
        if deviations is not None:
            columns["std"] = deviations[np.arange(len(chosen)), chosen]
        return prediction_table(data, columns)

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        probabilities, names = self.predictions(scores), self.spec.class_names or []
        true, predicted = target.numpy(), self.decide(probabilities).numpy()
        chances = probabilities.double().numpy()
        if self.positive is None:
            commonest = np.argsort(-np.bincount(true), kind="stable")[:10]
            drawn, label = sorted(commonest.tolist()), "the likeliest class"
            stated, happened = chances.max(1), chances.argmax(1) == true
        else:
            drawn, label = [self.positive], names[self.positive]
            stated, happened = chances[:, self.positive], true == self.positive
        curves = {names[k]: (chances[:, k], true == k) for k in drawn if k in true}
        return {
            "predictions": confusion(true, predicted, names),
            "error_by_degree": by_degree(degrees, predicted != true, "error rate"),
            **({"precision_recall": precision_recall(curves)} if curves else {}),
            "reliability": reliability(stated, happened, label),
        }

    def disagreement(self, outputs: Tensor, temperature: float) -> Tensor:
        """GRAND's loss: the squared distance from the sharpened mean prediction."""
        # Classes go before nodes: softmax is several times quicker along the longer rows.
        probabilities = outputs.transpose(1, 2).softmax(1)
        consensus = (probabilities.detach().mean(0).log() / temperature).softmax(0)
        return (probabilities - consensus).square().sum(1).mean()

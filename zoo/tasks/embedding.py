"""Node vectors learned without labels."""

from collections.abc import Callable

from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.core.wants import PAIRS
from zoo.tasks.base import Metric
from zoo.tasks.pairs import PairTask
from zoo.tasks.probe import can_probe, linear_probe


class Embedding(PairTask):
    """Similar nodes must have a higher dot product than random ones.

    The loss on fixed pairs picks the best epoch. Only the probe reads targets.
    """

    wants = PAIRS
    headlines = ("probe_acc", "probe_mse", "loss")
    probe_acc = Metric(
        higher_is_better=True, percent=True, about="accuracy of a linear model on the vectors"
    )
    probe_mse = Metric(
        higher_is_better=False, about="squared error of a linear model on the vectors"
    )
    probe_r2 = Metric(
        higher_is_better=True, about="variance explained by a linear model on the vectors"
    )

    def headline(self, data: GraphDataModule) -> str:
        if not can_probe(data.dataset.target, data.parts, "val"):
            return "loss"
        return (
            "probe_acc"
            if data.dataset.target and data.dataset.target.kind.discrete
            else "probe_mse"
        )

    def count(self, data: GraphDataModule, stage: str) -> dict[str, int]:
        counts = super().count(data, stage)
        if can_probe(data.dataset.target, data.parts, stage):
            counts["probe nodes"] = int(data.dataset.labelled[getattr(data.parts, stage)].sum())
        return counts

    def measure_vectors(
        self, embed: Callable[[], Tensor], data: GraphDataModule, stage: str
    ) -> dict[str, float]:
        if not can_probe(data.dataset.target, data.parts, stage):
            return {}
        return linear_probe(embed().numpy(), data.dataset.target, data.parts, stage)

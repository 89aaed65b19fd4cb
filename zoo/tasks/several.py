"""What the tasks with several targets share."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.outputs.pictures import Picture, by_degree, by_target
from zoo.tasks.base import Task

#: A metric of one target, from its number, and its scores and values where it has no gap.
Measure = Callable[[int, Tensor, Tensor], Tensor | float | None]


class SeveralTargets(Task):
    """One output for each target. A gap counts in neither the loss nor a metric."""

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.names = [target["name"] for target in spec.targets]
        self.out_width = len(self.names)

    def follow(self, data: GraphDataModule) -> None:
        if data.positive is not None:
            raise UsageError("--data.positive is for one target, and this model has several.")

    def known(self, target: Tensor) -> Tensor:
        """Whether each entry is no gap."""
        raise NotImplementedError

    def entry_losses(self, scores: Tensor, target: Tensor) -> Tensor:
        """One loss for each node and target. Gaps arrive as 0, and their losses are dropped."""
        raise NotImplementedError

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        # A node weighs as much as it has targets, so the step's loss is the mean over entries.
        known = self.known(target)
        losses = self.entry_losses(
            scores, target.nan_to_num() if target.is_floating_point() else target.clamp(min=0)
        )
        return losses.where(known, 0).sum(1) / known.sum(1)

    def columns(self, scores: Tensor, target: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each target's scores and values without its gaps, on the CPU."""
        scores, target = scores.cpu(), target.cpu()
        known = self.known(target).T
        return [(scores[rows, index], target[rows, index]) for index, rows in enumerate(known)]

    def each(self, measure: Measure, scores: Tensor, target: Tensor) -> dict[str, float]:
        """The metric of every target that defines it, by name."""
        values = {
            self.names[index]: measure(index, *column)
            for index, column in enumerate(self.columns(scores, target))
            if len(column[0])
        }
        return {name: float(value) for name, value in values.items() if value is not None}

    def mean(self, measure: Measure, scores: Tensor, target: Tensor) -> float | None:
        values = list(self.each(measure, scores, target).values())
        return sum(values) / len(values) if values else None

    def remarks(self) -> list[str]:
        return [f"Metrics are means over the {len(self.names):,} targets, without their gaps."]

    def _pictures(
        self, label: str, measure: Measure, scores: Tensor, target: Tensor, degrees: np.ndarray
    ) -> dict[str, Picture]:
        with torch.no_grad():
            losses = self.losses(scores, target).double().numpy()
        return {
            "predictions": by_target(self.each(measure, scores, target), label),
            "error_by_degree": by_degree(degrees, losses, "mean loss"),
        }

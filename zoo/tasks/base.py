"""The interface between the one LightningModule and a task."""

from typing import TYPE_CHECKING

from torch import Tensor, nn

from datamodules.batching.batch import Batch
from datamodules.graphs.spec import GraphSpec

if TYPE_CHECKING:
    from datamodules.base import GraphDataModule
    from zoo.module import GraphModule


class Task(nn.Module):
    """Outputs arrive in single or double precision, whatever the encoder ran in.

    Attributes:
        monitor: The validation metric that picks the best epoch.
        mode: Whether its `max` or its `min` is best.
        out_width: The width that the encoder must give, or `None` for one of its own choice.
    """

    monitor = "val/loss"
    mode = "min"
    out_width: int | None = None

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__()
        self.spec = spec

    def scores(self, output: Tensor, batch: Batch) -> Tensor:
        """One row per item."""
        return output if batch.index is None else output.index_select(0, batch.index)

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        """One number per item."""
        raise NotImplementedError

    def metrics(self, scores: Tensor, target: Tensor, complete: bool) -> dict[str, Tensor]:
        """Over all of a stage's items. Unless `complete`, only what is cheap enough each epoch."""
        return {}

    def final_metrics(
        self, model: "GraphModule", datamodule: "GraphDataModule", stage: str
    ) -> dict[str, float]:
        """Metrics that need more than the stage's items. Never computed while fitting."""
        return {}

    def predictions(self, output: Tensor) -> Tensor:
        return output

    def decide(self, predictions: Tensor) -> Tensor:
        """Predictions without their probabilities."""
        return predictions

    def disagreement(self, outputs: Tensor, temperature: float) -> Tensor:
        """How far several noisy passes (the first axis) lie from their consensus."""
        return (outputs - outputs.mean(0).detach()).square().sum(-1).mean()

"""The base of models that learn by a method of their own, and not by gradient descent."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor

from datamodules.batching.batch import Batch
from zoo.module import GraphModule
from zoo.nn.offset import Offset
from zoo.tasks.labels import Labels
from zoo.values import Defaults, SearchSpace


@contextmanager
def _in_single_precision() -> Iterator[None]:
    """During a step, Lightning makes its own precision the default of new tensors."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class DirectModel(GraphModule):
    """Each epoch is one call of `learn` on all training nodes, the same in every process."""

    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression")
    search_space: ClassVar[SearchSpace] = {}
    run_defaults: ClassVar[Defaults] = {"*": {"max_epochs": 1}}
    pools_itself = True
    has_seed = False
    encoder: Offset

    def __init__(self) -> None:
        super().__init__()
        self._labels: Labels | None = None

    def begin_learning(self, labels: Labels) -> None:
        """Runs before the first epoch, and again when training resumes."""
        self.encoder.offset.data.copy_(labels.best_constant(self.encoder.out_width))

    def learn(self, labels: Labels) -> Tensor:
        """Do an epoch's work, and return the training nodes' scores."""
        return self.encoder.offset

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._labels = None
        if stage == "fit":
            self.trainer.limit_train_batches = 1

    def loss(self, batch: Batch) -> Tensor:
        exactly = torch.autocast(self.device.type, enabled=False)
        with exactly, _in_single_precision(), self.sharing_tables(self.trainer):
            if self._labels is None:
                self._labels = Labels(self.task, self._datamodule().in_use, "train")
                self._labels.sampler = self._labels.data.training_sampler()
                self.begin_learning(self._labels)
            loss = self._labels.loss(self.learn(self._labels).detach())
        # Lightning's loop wants a gradient and an optimiser. These two change nothing.
        return loss.to(self.device) + 0 * self.encoder.offset.sum()

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD([self.encoder.offset], lr=0)

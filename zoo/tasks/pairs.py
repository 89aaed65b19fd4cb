"""What the embedding and link tasks share."""

import torch.nn.functional as F
from torch import Tensor

from datamodules.batching.batch import Batch
from zoo.ops.dots import pair_dots
from zoo.tasks.base import Task


class PairTask(Task):
    """Binary cross entropy on the dot product of two nodes' vectors."""

    def scores(self, output: Tensor, batch: Batch) -> Tensor:
        assert batch.index is not None
        return pair_dots(output, batch.index)

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(scores, target.to(scores.dtype), reduction="none")

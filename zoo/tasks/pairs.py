"""What the embedding and link tasks share."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from datamodules.batching.batch import Batch
from zoo.ops.dots import pair_dots
from zoo.outputs.pictures import Picture, by_degree, histogram, misranked
from zoo.tasks.base import Task


class PairTask(Task):
    """Binary cross entropy on the dot product of two nodes' vectors."""

    #: What pictures call the positive and the negative pairs.
    pair_names = ("similar pairs", "random pairs")

    def scores(self, output: Tensor, batch: Batch) -> Tensor:
        assert batch.index is not None
        return pair_dots(output, batch.index)

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(scores, target.to(scores.dtype), reduction="none")

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        values, positive = scores.double().numpy(), target.numpy() > 0
        measure = f"share of {self.pair_names[1]} scored higher"
        errors = by_degree(degrees[positive].min(axis=1), misranked(values, positive), measure)
        return {
            "predictions": histogram(values, positive, self.pair_names),
            "error_by_degree": errors | {"x_label": "neighbours of the pair's smaller node"},
        }

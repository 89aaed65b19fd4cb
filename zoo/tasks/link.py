"""Link prediction."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

from datamodules.base import GraphDataModule
from datamodules.wants import LINKS
from zoo.tasks.base import Metric
from zoo.tasks.pairs import PairTask


class Link(PairTask):
    wants = LINKS
    monitor = "val/auroc"
    curves = headlines = ("auroc",)
    table_options = ("pairs", "top_k")
    pair_names = ("held-out links", "non-links")

    @Metric(higher_is_better=True, percent=True)
    def auroc(self, scores: Tensor, target: Tensor) -> Tensor:
        return ranked_area(binary_auroc, scores, target)

    @Metric(higher_is_better=True, percent=True)
    def ap(self, scores: Tensor, target: Tensor) -> Tensor:
        return ranked_area(binary_average_precision, scores, target)

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        from zoo.outputs.links import link_table  # It brings DuckDB, which training does not need.

        return link_table(predictions, data, options.get("pairs"), options.get("top_k"))


def ranked_area(area: Callable, scores: Tensor, target: Tensor) -> Tensor:
    # torchmetrics would put the scores through a sigmoid, which ties all those above 17.
    ranks = scores.unique(return_inverse=True)[1].cpu().double() / len(scores)
    return area(ranks, target.cpu().long(), validate_args=False).float().to(scores.device)

"""Link prediction."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

from datamodules.base import GraphDataModule
from datamodules.batching.links import HeldOutLinks
from datamodules.graphs.spec import GraphSpec
from datamodules.wants import LINKS
from zoo.tasks.base import Metric
from zoo.tasks.lists import NAMES, lists_of
from zoo.tasks.pairs import PairTask


class Link(PairTask):
    wants = LINKS
    monitor = "val/auroc"
    curves: tuple[str, ...] = ("auroc",)
    headlines: tuple[str, ...] = ("auroc",)
    table_options = ("pairs", "top_k")
    pair_names = ("held-out links", "non-links")
    #: Otherwise all candidates are ranked only with two kinds of node, or for `--monitor`.
    always_ranks = False
    recall = Metric(
        higher_is_better=True,
        percent=True,
        name="recall@10",
        about="share of a node's held-out links in its top 10",
    )
    ndcg = Metric(
        higher_is_better=True,
        percent=True,
        name="ndcg@10",
        about="like recall@10, but higher places count more",
    )
    mrr = Metric(higher_is_better=True, about="mean of 1 / rank of a node's best-placed link")
    hits = Metric(
        higher_is_better=True,
        percent=True,
        name="hits@100",
        about="share of held-out links in their node's top 100",
    )

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self._remarks: dict[str, str] = {}

    @Metric(higher_is_better=True, percent=True, about="chance that a link outscores a non-link")
    def auroc(self, scores: Tensor, target: Tensor) -> Tensor:
        return ranked_area(binary_auroc, scores, target)

    @Metric(
        higher_is_better=True, percent=True, about="average precision: how pure the top scores are"
    )
    def ap(self, scores: Tensor, target: Tensor) -> Tensor:
        return ranked_area(binary_average_precision, scores, target)

    def measure_vectors(
        self, embed: Callable[[], Tensor], data: GraphDataModule, stage: str
    ) -> dict[str, float]:
        links = data.examples
        asked = self.always_ranks or self.monitor.partition("/")[2] in NAMES
        if not isinstance(links, HeldOutLinks) or not (asked or links.two_kinds):
            return {}
        lists = lists_of(links, stage)
        self._remarks[""] = "The popularity rows rank the candidates by their links in training."
        if len(lists.nodes) < lists.num_eligible:
            self._remarks[stage] = (
                f"The {stage} rankings are those of a fixed sample: {len(lists.nodes):,} of "
                f"{lists.num_eligible:,} nodes."
            )
        vectors = embed()
        return lists.measure(vectors, vectors) | lists.baseline

    def count(self, data: GraphDataModule, stage: str) -> dict[str, int]:
        linked = data.examples.evaluation(stage).target > 0
        return {"links": int(linked.sum()), "non-links": int((~linked).sum())}

    def remarks(self) -> list[str]:
        return list(self._remarks.values())

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        from zoo.outputs.links import link_table  # It brings DuckDB, which training does not need.

        return link_table(predictions, data, options.get("pairs"), options.get("top_k"))


def ranked_area(area: Callable, scores: Tensor, target: Tensor) -> Tensor:
    # torchmetrics would put the scores through a sigmoid, which ties all those above 17.
    ranks = scores.unique(return_inverse=True)[1].cpu().double() / len(scores)
    return area(ranks, target.cpu().long(), validate_args=False).float().to(scores.device)

"""Node vectors learned without labels."""

from collections.abc import Callable

from torch import Tensor, cosine_similarity
from torchmetrics.functional.classification import binary_auroc

from datamodules.base import GraphDataModule
from datamodules.batching.batch import as_tensor
from datamodules.core.wants import PAIRS
from zoo.tasks.base import Metric
from zoo.tasks.link import ranked_area
from zoo.tasks.pairs import PairTask
from zoo.tasks.probe import can_probe, linear_probe


class Embedding(PairTask):
    """Similar nodes must have a higher dot product than random ones.

    The loss on fixed pairs picks the best epoch. Only the probe reads targets.
    """

    wants = PAIRS
    headlines = ("probe_acc", "probe_mse", "link_auroc", "loss")
    probe_acc = Metric(
        higher_is_better=True, percent=True, about="accuracy of a linear model on the vectors"
    )
    probe_mse = Metric(
        higher_is_better=False, about="squared error of a linear model on the vectors"
    )
    probe_r2 = Metric(
        higher_is_better=True, about="variance explained by a linear model on the vectors"
    )
    link_auroc = Metric(
        higher_is_better=True,
        percent=True,
        about="chance that a hidden link's nodes are more alike than a non-link's",
    )

    def headline(self, data: GraphDataModule) -> str:
        if not can_probe(data.dataset.target, data.parts, "val"):
            return "link_auroc" if self.spec.hide_links else "loss"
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
        hidden = getattr(data.examples, "hidden", None) if data.is_as_trained else None
        probes = can_probe(data.dataset.target, data.parts, stage)
        if not (hidden or probes):
            return {}
        vectors, found = embed(), {}
        if hidden and len((items := hidden.evaluation(stage)).nodes):
            # Angles about the centre mean the same under every objective, unlike dot products.
            alike = cosine_similarity(*(vectors - vectors.mean(0))[items.nodes.T])
            found["link_auroc"] = float(ranked_area(binary_auroc, alike, as_tensor(items.target)))
        if probes:
            found |= linear_probe(vectors.numpy(), data.dataset.target, data.parts, stage)
        return found

"""Node vectors learned without labels."""

from typing import TYPE_CHECKING

from zoo.tasks.pairs import PairTask

if TYPE_CHECKING:
    from datamodules.base import GraphDataModule
    from zoo.module import GraphModule


class Embedding(PairTask):
    """The loss on fixed pairs picks the best epoch. Only the closing probe reads targets."""

    def final_metrics(
        self, model: "GraphModule", datamodule: "GraphDataModule", stage: str
    ) -> dict[str, float]:
        from zoo.tasks.probe import can_probe, linear_probe

        graph, parts = datamodule.graph, datamodule.parts
        if not can_probe(graph, parts, stage):
            return {}
        return linear_probe(model.embed(datamodule).numpy(), graph, parts, stage)

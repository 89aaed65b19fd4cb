"""The examples of the label-free losses that compare two views of each node."""

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.batching.examples import Items
from datamodules.errors import UsageError
from datamodules.examples.pairs import NodePairs

#: These losses take statistics over a process's nodes, which mean nothing for a handful.
MIN_STEP_NODES = 8
_EVALUATION_NODES = 1024


class EveryNode(NodePairs):
    """An epoch takes each node that training may see once. Reads no label."""

    def __init__(self, data: GraphDataModule) -> None:
        super().__init__(data)
        self.nodes = np.arange(self.num_nodes) if self.visible is None else self.visible

    @property
    def num_units(self) -> int:
        return len(self.nodes)

    def num_steps(self) -> int:
        data, steps = self.data, super().num_steps()
        if data.pairs or data.p or data.q or data.negatives != 1:
            raise UsageError(
                "This --model.embedding_loss draws no pairs. "
                "Leave --data.pairs, --data.p, --data.q and --data.negatives out."
            )
        processes = data.trainer.world_size if data.trainer else 1
        if (size := self.num_units // steps // processes) < MIN_STEP_NODES:
            raise UsageError(
                f"This --model.embedding_loss needs {MIN_STEP_NODES} nodes for each process in a "
                f"step, and would get {size}. Raise --data.batch_size, or use the loss `pairs`."
            )
        return steps

    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Items:
        return Items(self.nodes[units], np.zeros(len(units), np.float32))

    def evaluation(self, stage: str) -> Items:
        rng = self.evaluation_rng(stage)
        count = min(self.num_units, _EVALUATION_NODES)
        return self.draw(np.sort(rng.choice(self.num_units, count, replace=False)), rng)

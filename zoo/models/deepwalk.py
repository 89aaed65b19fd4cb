from typing import Any, ClassVar

import torch

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Needs
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from zoo.models.stacked import MAX_WIDTH
from zoo.module import GraphModule
from zoo.nn.lookup import Lookup
from zoo.training.memory import check_vectors_fit
from zoo.values import Defaults, SearchSpace

#: Past this many nodes the default optimiser updates only the vectors that a step used.
SPARSE_FROM_NODES = 200_000


class DeepWalk(GraphModule):
    """One vector per node, learned from uniform random walks. It reads no features.

    Args:
        hidden: The length of each node's vector.
        optimizer: A name in torch.optim, or a class path. By default Adam, or on a graph of more
            than 200,000 nodes SparseAdam, which updates only the vectors that a step used.
    """

    preferred_task = "embedding"
    citation = "Perozzi, Al-Rfou and Skiena, 2014"
    tasks = ("embedding", "link")
    inductive = False
    defaults: ClassVar[Defaults] = {
        "embedding": {"hidden": 128, "lr": 0.003},
        "link": {"hidden": 128, "lr": 0.01},
    }
    search_space: ClassVar[SearchSpace] = {
        "lr": {"low": 3e-3, "high": 1e-1, "log": True},
        "hidden": [32, 64, 128, 256],
    }

    def __init__(
        self, hidden: int | None = None, optimizer: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_range("--model.hidden", hidden, at_least=1, at_most=MAX_WIDTH)
        self.remember(optimizer=optimizer)

    def walk_bias(self) -> tuple[float, float]:
        return 1.0, 1.0

    def take_walk_options(self, datamodule: GraphDataModule) -> None:
        if (datamodule.p or 1, datamodule.q or 1) != (1, 1):
            raise UsageError("DeepWalk's walks are uniform. For p and q, use --model Node2Vec.")

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Lookup:
        settings = self.hparams
        if settings["optimizer"] is None:
            sparse = spec.num_nodes > SPARSE_FROM_NODES and not settings["weight_decay"]
            self.remember(optimizer="SparseAdam" if sparse else "Adam")
        check_vectors_fit(spec.num_nodes, settings["hidden"], 1, torch.device("cpu"))
        needs = Needs(hops=0, features=False, walks=self.walk_bias())
        return Lookup(spec.num_nodes, settings["hidden"], needs, self._sparse)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "sparse": self._sparse}]

    def attach(self, datamodule: GraphDataModule) -> GraphDataModule:
        if self.spec is None and isinstance(datamodule, GraphDataModule):
            if datamodule.inductive:
                raise UsageError(
                    f"{type(self).__name__} learns no vector for a node that training never sees. "
                    "Leave --data.inductive out, or use a message-passing model such as GraphSAGE."
                )
            self.take_walk_options(datamodule)
        return super().attach(datamodule)

    def check_can_train(self, datamodule: GraphDataModule) -> None:
        trainer = self.trainer
        device = trainer.strategy.root_device
        several_gpus = trainer.world_size > 1 and device.type != "cpu"
        if self._sparse and (
            several_gpus or trainer.gradient_clip_val or self.hparams["weight_decay"]
        ):
            raise UsageError(
                "SparseAdam allows no weight decay, gradient clipping or training on several "
                "GPUs. Use --model.optimizer Adam."
            )
        # Adam's two moments, a dense gradient, and on an accelerator the vectors themselves.
        copies = 2 + (not self._sparse) + (device.type != "cpu")
        check_vectors_fit(datamodule.spec.num_nodes, self.hparams["hidden"], copies, device)

    @property
    def _sparse(self) -> bool:
        return self.hparams["optimizer"].rpartition(".")[2].lower() == "sparseadam"

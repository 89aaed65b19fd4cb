"""Knowledge-graph embeddings: a vector for each entity, under the decoder of the same name."""

from typing import Any, ClassVar, cast

import torch

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Needs
from datamodules.core.spec import GraphSpec
from datamodules.errors import check_range
from zoo.decoders.triples import TransE as DistanceDecoder
from zoo.models.stacked import MAX_WIDTH
from zoo.module import GraphModule
from zoo.nn.lookup import Lookup
from zoo.storage.records import Arguments
from zoo.tasks.completion import Completion
from zoo.training.memory import check_vectors_fit
from zoo.values import Defaults, SearchSpace, Values


class TripleModel(GraphModule):
    """Learns a vector for each entity and each relation, from the triples alone.

    Args:
        hidden: The length of each vector. A complex number takes two places.
        penalty: Weight of the N3 penalty, the sum of the cubes in each triple's vectors. For
            DistMult and ComplEx, the default falls from 0.1 to 0.005 as entities have more triples.
        optimizer: A name in torch.optim, or a class path. With sampled entities, Adagrad updates
            only the vectors that a step used.
        link_decoder: A name from `zoo list decoders`, to take the place of the model's own.
    """

    decoder: ClassVar[str]
    preferred_task = "completion"
    tasks = ("completion",)
    inductive = False
    defaults: ClassVar[Defaults] = {"completion": {"hidden": 256, "lr": 0.1}}
    search_space: ClassVar[SearchSpace] = {
        "lr": {"low": 0.03, "high": 1.0, "log": True},
        "penalty": {"low": 1e-5, "high": 0.2, "log": True},
        "hidden": [128, 256, 512],
    }

    def __init__(
        self,
        hidden: int | None = None,
        penalty: float | None = None,
        optimizer: str = "Adagrad",
        link_decoder: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(optimizer=optimizer, link_decoder=link_decoder or self.decoder, **kwargs)
        check_range("--model.hidden", hidden, at_least=1, at_most=MAX_WIDTH)
        check_range("--model.penalty", penalty, at_least=0)

    @classmethod
    def method_name(cls, name: str, settings: Arguments) -> str:
        other = settings.get("link_decoder") or cls.decoder
        return name if other.lower() == cls.decoder else f"{name}({other})"

    def suggested(self, spec: GraphSpec) -> Values:
        if self._task_method and issubclass(self._task_method.cls, DistanceDecoder):
            return {"lr": 0.5, "penalty": 1e-4}  # Distances differ enough only if vectors can grow.
        triples = cast(int, spec.preprocessing.get("triples", 10 * spec.num_nodes))
        return {"penalty": round(min(max(0.25 * spec.num_nodes / triples, 0.005), 0.1), 4)}

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Lookup:
        width = self.hparams["hidden"]
        check_vectors_fit(spec.num_nodes, width, 1, torch.device("cpu"))
        return Lookup(spec.num_nodes, width, Needs(hops=0, features=False), sparse=False)

    def check_can_train(self, datamodule: GraphDataModule) -> None:
        assert isinstance(self.task, Completion) and isinstance(self.encoder, Lookup)
        trainer, settings, vectors = self.trainer, self.hparams, self.encoder.vectors
        self.task.penalty, device = settings["penalty"], trainer.strategy.root_device
        plain = not (settings["weight_decay"] or settings["optimizer_args"])
        vectors.sparse = (
            datamodule.negatives < vectors.num_embeddings
            and (settings["optimizer"].lower(), device.type) == ("adagrad", "cpu")
            and plain
            and not trainer.gradient_clip_val
        )
        # The optimiser's sums, a dense gradient, and on an accelerator the vectors themselves.
        copies = 1 + (not vectors.sparse) + (device.type != "cpu")
        check_vectors_fit(vectors.num_embeddings, settings["hidden"], copies, device)


class DistMult(TripleModel):
    """Completes a knowledge graph by the product of a triple's three vectors."""

    decoder, citation = "distmult", "Yang, Yih, He, Gao and Deng, 2015"


class ComplEx(TripleModel):
    """DistMult with complex numbers: the first model to try on a knowledge graph."""

    decoder, citation = "complex", "Trouillon, Welbl, Riedel, Gaussier and Bouchard, 2016"


class TransE(TripleModel):
    """Completes a knowledge graph with relations that move a head to its tail."""

    decoder, citation = "transe", "Bordes, Usunier, García-Durán, Weston and Yakhnenko, 2013"


class RotatE(TripleModel):
    """Completes a knowledge graph with relations that rotate a head to its tail."""

    decoder, citation = "rotate", "Sun, Deng, Nie and Tang, 2019"

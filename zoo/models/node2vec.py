from typing import Any, ClassVar

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError, check_range
from zoo.models.deepwalk import DeepWalk
from zoo.values import Defaults, SearchSpace


class Node2Vec(DeepWalk):
    """DeepWalk with walks that are biased by where they came from.

    Args:
        p: Return parameter; a high value avoids stepping back. By default 1.
        q: In-out parameter; a low value leads away from the previous node. By default 0.5.
    """

    citation = "Grover and Leskovec, 2016"
    defaults: ClassVar[Defaults] = {"*": {"p": 1.0, "q": 0.5}}
    search_space: ClassVar[SearchSpace] = DeepWalk.search_space | {
        "p": [0.25, 0.5, 1.0, 2.0, 4.0],
        "q": [0.25, 0.5, 1.0, 2.0, 4.0],
    }

    def __init__(self, p: float | None = None, q: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_range("--model.p", p, above=0)
        check_range("--model.q", q, above=0)

    def walk_bias(self) -> tuple[float, float]:
        return self.hparams["p"], self.hparams["q"]

    def take_walk_options(self, datamodule: GraphDataModule) -> None:
        if datamodule.pairs not in (None, "walk"):
            raise UsageError(
                f"Node2Vec learns from walks. For --data.pairs {datamodule.pairs}, use DeepWalk."
            )
        for name in ("p", "q"):
            own, given = self.hparams[name], getattr(datamodule, name)
            if own is None:
                self.remember(**{name: given})
            elif given not in (None, own):
                raise UsageError(f"--model.{name} and --data.{name} disagree. Give only one.")

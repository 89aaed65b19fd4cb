import sys
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, cast

import lightgbm
import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batching.batch import Batch, Block, Subgraph
from datamodules.batching.sampler import Layerwise
from datamodules.collection.graphs import FINGERPRINT_WIDTH
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from zoo.models.direct import DirectModel
from zoo.nn.aggregates import Aggregates
from zoo.nn.encoder import State
from zoo.nn.offset import Offset
from zoo.ops.backends import widened
from zoo.tasks.labels import Labels
from zoo.training.distributed import from_all
from zoo.values import Defaults, SearchSpace, Values

ROUNDS_PER_EPOCH = 10
#: Each round grows a tree for each class or target.
MAX_OUTPUTS = 100
#: A table of training nodes with more values than this is sampled down to it.
MAX_TABLE_VALUES = 200_000_000


def tree_threads() -> int:
    # On macOS, torch and LightGBM each load libomp, and several threads then crash.
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


class Forest(Offset):
    """Each epoch's trees are a grove of their own, kept as LightGBM's text and not as a pickle.

    Attributes:
        basis: How each tree of a round moves the scores. Two classes need only one tree.
    """

    differentiable = False

    def __init__(self, aggregates: nn.Module, hops: int, basis: Tensor) -> None:
        super().__init__(basis.shape[1])
        self.needs = replace(self.needs, hops=hops, degrees=True, features=True)
        self.aggregates: Any = aggregates
        self.basis = basis
        self.groves: dict[str, lightgbm.Booster] = {}

    def get_extra_state(self) -> list[str]:
        return list(self.groves)

    def set_extra_state(self, texts: list[str]) -> None:
        self.groves = {
            text: self.groves.get(text) or lightgbm.Booster(model_str=text) for text in texts
        }

    @property
    def table_width(self) -> int:
        return self.aggregates.width + FINGERPRINT_WIDTH * self.needs.fingerprints

    def begin(self, graph: Subgraph) -> State:
        return self.aggregates.begin(self.features(graph))

    def step(self, hop: int, h: Tensor, carry: Tensor | None, block: Block) -> State:
        assert carry is not None
        return self.aggregates.step(hop, h, carry, block)

    def end(self, h: Tensor, carry: Tensor | None, embed: bool) -> Tensor:
        assert carry is not None
        return carry if embed else self.scores(carry).to(self.offset)

    def scores(self, table: Tensor, so_far: Tensor | None = None, done: int = 0) -> Tensor:
        """The first `done` groves may have been applied already, and given the scores `so_far`."""
        rows = table.detach().float().contiguous().cpu().numpy()
        start = self.offset.detach().float().cpu().expand(len(rows), -1)
        scores = (start if so_far is None else so_far).clone()
        for grove in list(self.groves.values())[done:]:
            scores += self.moves(grove.predict(rows, num_threads=tree_threads()))
        return scores

    def moves(self, leaves: Any) -> Tensor:
        return torch.from_numpy(leaves).float().reshape(-1, len(self.basis)) @ self.basis


class WholeForest(Forest):
    """For linked tables or whole graphs, whose `aggregates` make a batch's table in one call."""

    typed, layerwise, prunable = True, False, True

    def forward(self, graph: Subgraph, embed: bool = False) -> Tensor:
        table = self.aggregates(graph)
        if self.needs.fingerprints:
            table = torch.cat([table, cast(Any, graph).fingerprints.to(table)], 1)
        return self.end(table, table, embed)


class _Validated(NamedTuple):
    request: Layerwise
    table: Tensor
    scores: Tensor | None = None
    groves: int = 0


class Trees(DirectModel):
    """Gradient-boosted trees (LightGBM) on a node's columns and summaries of its neighbours'.

    For ranking, `zoo fit` trains `Reranker` in its place.

    Args:
        hops: How far the summaries reach. With 0 the trees see the columns alone.
        lr: The share of each tree's answer that counts.
        leaves: The most leaves of a tree. By default from 4 to 63, growing with the labels.
        min_leaf: The fewest training nodes in a leaf. By default 20, or fewer with few labels.
        column_share: The share of the table's columns that each split may choose from.
        random_splits: Try one random threshold for each column, and not all. It smooths the trees.
        fingerprints: With a target per graph, add the counts of its circular substructures, as
            in a Morgan fingerprint. By default for molecules, unless `hops` is 0.
    """

    has_seed = True
    stand_ins: ClassVar[dict[str, str]] = {"ranking": "Reranker"}
    citation = "Ke et al., 2017"
    run_defaults: ClassVar[Defaults] = {"*": {"max_epochs": 100, "patience": 8}}
    search_space: ClassVar[SearchSpace] = {
        "lr": {"low": 0.01, "high": 0.2, "log": True},
        "leaves": [4, 8, 16, 31, 63],
        "min_leaf": [5, 20, 50],
        "column_share": {"low": 0.1, "high": 1.0},
    }
    encoder: Forest

    def __init__(
        self,
        hops: int = 2,
        lr: float = 0.05,
        leaves: int | None = None,
        min_leaf: int | None = None,
        column_share: float = 0.3,
        random_splits: bool = False,
        fingerprints: bool | None = None,
    ) -> None:
        super().__init__()
        check_range("--model.hops", hops, at_least=0, at_most=8)
        check_range("--model.lr", lr, above=0, at_most=1)
        check_range("--model.leaves", leaves, at_least=2, at_most=4096)
        check_range("--model.min_leaf", min_leaf, at_least=1)
        check_range("--model.column_share", column_share, above=0, at_most=1)
        self.remember(lr=lr)
        self.note_shape_options(fingerprints=fingerprints)
        self._validated: _Validated | None = None
        #: In training, the table and its binned form, unless no column can split it.
        self._rows: tuple[np.ndarray, lightgbm.Dataset] | None = None

    def suggested(self, spec: GraphSpec) -> Values:
        return {"fingerprints": "smiles" in spec.preprocessing and self.hparams["hops"] > 0}

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Forest:
        assert out_width is not None
        if out_width > MAX_OUTPUTS:
            raise UsageError(
                f"Trees takes at most {MAX_OUTPUTS} classes or targets, not {out_width:,}. "
                "Merge rare classes, or use GraphSAGE."
            )
        binary = self.task.wants.classes and spec.num_classes == 2
        basis = torch.tensor([[-0.5, 0.5]]) if binary else torch.eye(out_width)
        hops = self.hparams["hops"]
        summaries = self.data_shape.summaries(hops)
        kind = Forest if isinstance(summaries, Aggregates) else WholeForest
        forest = kind(summaries, hops, basis)
        if self.hparams["fingerprints"]:
            bonds = spec.num_edge_features > 0
            forest.needs = replace(forest.needs, fingerprints=True, edge_features=bonds)
        return forest

    def forward(self, batch: Batch, embed: bool = False) -> Tensor:
        """Each epoch validates on the same rows, which need only its new trees."""
        request, forest, last = batch.graph, self.encoder, self._validated
        if embed or self._labels is None or not isinstance(request, Layerwise):
            return super().forward(batch, embed)
        # Processes that share their tables must take the same way.
        if max(from_all(self._in_step, len(request.nodes))) * forest.table_width > MAX_TABLE_VALUES:
            return super().forward(batch)
        if last is None or last.request is not request:
            last = _Validated(request, super().forward(batch, embed=True))
        scores = forest.scores(last.table, last.scores, last.groves)
        self._validated = _Validated(request, last.table, scores, len(forest.groves))
        return widened(scores.to(forest.offset.dtype))

    def on_train_end(self) -> None:
        super().on_train_end()
        self._labels = self._validated = self._rows = None

    def begin_learning(self, labels: Labels) -> None:
        forest, sampler = self.encoder, labels.sampler
        labels.keep_at_most(MAX_TABLE_VALUES // forest.table_width)
        if not forest.groves:
            super().begin_learning(labels)
            residuals = labels.slopes(forest.offset.float(), forest.basis)[0].numpy()
            forest.aggregates.fit(sampler, labels.nodes, residuals)
        table = self.outputs_of(sampler, labels.nodes, embed=True).float()
        self._scores = forest.scores(table)
        count, settings = len(table), self.hparams
        self._options = {
            "objective": "none",
            "num_class": len(forest.basis),
            "learning_rate": settings["lr"],
            "num_leaves": settings["leaves"] or int(np.clip(count**0.5 / 6, 4, 63)),
            "min_data_in_leaf": settings["min_leaf"] or int(np.clip(count / 30, 1, 20)),
            "feature_fraction_bynode": settings["column_share"],
            "extra_trees": settings["random_splits"],
            "lambda_l2": 1.0,
            "min_data_in_bin": 1,
            "max_bin": 63 if forest.aggregates.is_wide else 255,
            "feature_pre_filter": False,
            "force_col_wise": True,
            "deterministic": True,
            "num_threads": tree_threads(),
            "verbosity": -1,
        }
        rows = table.numpy()
        binned = lightgbm.Dataset(rows, np.zeros(count), params=self._options)
        self._rows = (rows, binned) if np.ptp(rows, axis=0).any() else None

    def learn(self, labels: Labels) -> Tensor:
        if self._rows is None:
            return self._scores  # LightGBM refuses a table whose rows are all alike.
        forest, (table, binned) = self.encoder, self._rows

        def slopes(leaves: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
            first, second = labels.slopes(self._scores + forest.moves(leaves), forest.basis)
            return first.squeeze(1).numpy(), second.squeeze(1).numpy()

        seed = self.trainer.strategy.broadcast(int(torch.randint(2**31 - 1, ())))
        growing = lightgbm.Booster(self._options | {"seed": seed}, binned)
        for _ in range(ROUNDS_PER_EPOCH):
            growing.update(fobj=slopes)
        text = growing.model_to_string()
        grove = forest.groves[text] = lightgbm.Booster(model_str=text)
        self._scores += forest.moves(grove.predict(table, num_threads=tree_threads()))
        return self._scores

"""The LightningDataModule that every data set extends."""

import hashlib
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from datamodules.batching.batch import Batch, Needs
from datamodules.batching.examples import Examples
from datamodules.batching.loaders import EvaluationLoader, Share, TrainingLoader
from datamodules.batching.source import BatchSource
from datamodules.errors import UsageError, check_choice, check_range
from datamodules.graphs.adjacency import DIRECTIONS, Adjacency
from datamodules.graphs.graph import Features, Graph, Split
from datamodules.graphs.scaling import SCALINGS, fit_scaling, fit_target
from datamodules.graphs.spec import TASKS, GraphSpec
from datamodules.graphs.splits import random_split
from datamodules.storage import mapped

if TYPE_CHECKING:
    import pyarrow

_EXAMPLES = {
    "classification": "datamodules.batching.examples:LabelledNodes",
    "regression": "datamodules.batching.examples:LabelledNodes",
    "embedding": "datamodules.batching.pairs:SimilarPairs",
    "link": "datamodules.batching.links:HeldOutLinks",
}
#: The options whose defaults follow the task.
_BY_TASK = ("direction", "scaling", "val_size", "test_size")


class GraphDataModule(LightningDataModule):
    """One graph, split and batched for one task. A subclass only has to implement `read`.

    Args:
        task: classification, regression, embedding or link. By default it follows the target.
        direction: How messages travel: undirected, forward (along the edges) or reverse.
        scaling: Feature scaling: none, row (rows sum to 1), l2 or standard.
        split: Which split to use. `random` is seeded and stratified.
        split_index: Which of the data set's numbered splits to use.
        split_seed: Seeds random splits, apart from the weights' seed.
        val_size: Validation share (below 1) or count in a random split.
        test_size: Test share (below 1) or count in a random split.
        fanout: Neighbours sampled per node at each hop from the scored nodes, -1 for all.
            Giving it turns sampling on.
        batch_size: Items per step, over all devices. With `fanout` the default is 1024.
        inductive: Hide validation and test nodes entirely during training.
        class_weights: Weigh classes by the inverse of their training frequency.
        log_target: Learn log(1 + target). Predictions and metrics keep the target's units.
        scale_target: Standardise a regression target for training.
        pairs: Where training finds similar nodes: walk (the embedding task's default), adjacency
            (the link task's) or khop.
        walk_length: Nodes in each random walk.
        walks_per_node: Walks that start at each node in an epoch.
        window: Greatest distance along a walk between similar nodes.
        p: Return parameter of the walks; a high value avoids stepping back.
        q: In-out parameter of the walks; a low value leads away from the start.
        hops: The k of khop.
        negatives: Random pairs drawn for each similar pair or training link.
    """

    #: The names that `split` takes, the default first.
    splits: ClassVar[tuple[str, ...]] = ("random",)

    def __init__(
        self,
        task: str | None = None,
        direction: str | None = None,
        scaling: str | None = None,
        split: str | None = None,
        split_index: int = 0,
        split_seed: int = 0,
        val_size: float | None = None,
        test_size: float | None = None,
        fanout: list[int] | None = None,
        batch_size: int | None = None,
        inductive: bool = False,
        class_weights: bool = False,
        log_target: bool = False,
        scale_target: bool = True,
        pairs: str | None = None,
        walk_length: int = 20,
        walks_per_node: int = 1,
        window: int = 5,
        p: float | None = None,
        q: float | None = None,
        hops: int = 2,
        negatives: int = 1,
    ) -> None:
        super().__init__()
        self.task = None if task is None else check_choice("--data.task", task, TASKS)
        self.direction = check_choice(
            "--data.direction", direction or self.default("direction"), DIRECTIONS
        )
        self.scaling = check_choice("--data.scaling", scaling or self.default("scaling"), SCALINGS)
        self.split = check_choice("--data.split", split or self.default("split"), self.splits)
        self.split_index, self.split_seed = split_index, split_seed
        self.val_size = self.default("val_size") if val_size is None else val_size
        self.test_size = self.default("test_size") if test_size is None else test_size
        self.fanout, self.batch_size, self.inductive = fanout, batch_size, inductive
        self.class_weights = class_weights
        self.log_target, self.scale_target = log_target, scale_target
        self.pairs = pairs and check_choice("--data.pairs", pairs, ("walk", "adjacency", "khop"))
        self.walk_length, self.walks_per_node, self.window = walk_length, walks_per_node, window
        self.p, self.q, self.hops, self.negatives = p, q, hops, negatives
        self._check_ranges()
        given = zip(_BY_TASK, (direction, scaling, val_size, test_size), strict=True)
        self._defaulted = [option for option, value in given if value is None]
        self._own_options: dict[str, Any] = {}
        self.fitted: GraphSpec | None = None
        self.needs: Needs | None = None

    def default(self, option: str) -> Any:
        """The value of an option that the user left unset. `self.task` is already known."""
        link = self.task == "link"
        return {
            "direction": "undirected",
            "scaling": "none",
            "split": self.splits[0],
            "val_size": 0.05 if link else 0.2,
            "test_size": 0.1 if link else 0.2,
        }[option]

    def download(self) -> None:
        """Fetch the files that `read` needs. One process per machine calls this first."""

    def read(self) -> Graph:
        """Load the graph. When `self.fitted` is set, reuse its preprocessing and class names."""
        raise NotImplementedError(f"{type(self).__name__} must implement read().")

    def source_key(self) -> str | None:
        """Text that changes whenever `read` would return something else.

        With a key, a large graph is stored once and memory-mapped by every process.
        """
        return None

    def node_column(self, name: str) -> "pyarrow.Array":
        """A column of the user's node table, by node number."""
        raise UsageError(f"{type(self).__name__} has no node column {name!r}.")

    def reset(self, task: str | None = None) -> None:
        """Undo what an earlier model imposed. Take `task` unless one is already chosen."""
        if self._own_options:
            self._forget()
            vars(self).update(self._own_options)
            self._own_options, self.fitted = {}, None
        if task is not None and self.task is None:
            self._impose(task)

    def adopt(self, spec: GraphSpec) -> None:
        """Use a trained model's preprocessing, and fit nothing on this graph."""
        if vars(self).get("spec") != spec:
            self._impose(spec.task)
            self.fitted, self.direction, self.scaling = spec, spec.direction, spec.scaling["method"]

    def _impose(self, task: str) -> None:
        self._forget()
        own = {name: getattr(self, name) for name in ("task", *_BY_TASK)}
        self._own_options, self.task = self._own_options or own, task
        for option in self._defaulted:
            setattr(self, option, self.default(option))

    def _forget(self) -> None:
        for name, member in vars(GraphDataModule).items():
            if isinstance(member, cached_property):
                vars(self).pop(name, None)

    @cached_property
    def graph(self) -> Graph:
        return mapped.cached_graph(self._key, self.read)

    @cached_property
    def parts(self) -> Split:
        """The training, validation and test nodes."""
        graph = self.graph
        if graph.split is not None:
            return graph.split
        nodes = np.flatnonzero(graph.labelled)
        if len(nodes) == 0:
            return Split(nodes, nodes, nodes)
        classes = graph.target[nodes] if graph.target is not None and graph.has_classes else None
        sizes = (0.2, 0.2) if self.task == "link" else (self.val_size, self.test_size)
        return random_split(nodes, classes, *sizes, self.split_seed + self.split_index)

    @cached_property
    def adjacency(self) -> Adjacency:
        """All edges, in the chosen direction."""
        graph = self.graph
        return mapped.cached_adjacency(
            self._key and f"{self._key} {self.direction}",
            lambda: Adjacency.build(
                graph.edges, graph.num_nodes, graph.edge_weight, self.direction
            ),
        )

    @cached_property
    def fingerprint(self) -> str:
        """Identifies this graph's edges and node ids."""
        digest = hashlib.sha256(self.adjacency.checksum().encode())
        if self.graph.node_ids is not None:
            digest.update("\0".join(self.graph.node_ids.to_pylist()).encode())
        return digest.hexdigest()[:16]

    @property
    def split_key(self) -> str:
        """Identifies which of this graph's nodes or links are trained on."""
        if self.task == "link":
            return f"{self.split_seed + self.split_index} {self.val_size:g} {self.test_size:g}"
        return hashlib.sha256(self.parts.train.tobytes()).hexdigest()[:16]

    @property
    def split_has_changed(self) -> bool:
        """Whether the adopted model is known to have trained on other nodes or links."""
        return self.spec.split_key not in ("", self.split_key)

    @cached_property
    def evaluation_digest(self) -> str:
        """Identifies what validation and test score, so that unlike scores are kept apart."""
        digest = hashlib.sha256(str(self.graph.num_nodes).encode())
        for stage in ("val", "test"):
            if self.spec.task == "link":
                digest.update(self.examples.evaluation(stage).nodes.tobytes())
            elif self.graph.target is not None:
                nodes = getattr(self.parts, stage)
                digest.update(nodes.tobytes() + self.graph.target[nodes].tobytes())
        return digest.hexdigest()[:16]

    @property
    def notes(self) -> list[str]:
        """Lines that tell the user what was understood of their own graph."""
        notes, adjacency = self.graph.notes, self.adjacency
        if not notes or self.direction != "undirected":
            return notes
        pairs = (len(adjacency.cols) + np.count_nonzero(adjacency.degrees[:, 2])) // 2
        if (merged := self.graph.edges.shape[1] - pairs) <= 0:
            return notes
        note = f"Undirected: {pairs:,} pairs, after merging {merged:,} repeated or opposite edges"
        weights = "; repeats add up, and the heavier direction counts"
        return [*notes, note + (weights if adjacency.weight is not None else "")]

    @cached_property
    def spec(self) -> GraphSpec:
        graph = self.graph
        if self.fitted is not None:
            if graph.features.shape[1] != self.fitted.num_features:
                raise UsageError(
                    f"The model was trained on {self.fitted.num_features} features, "
                    f"but this graph has {graph.features.shape[1]}."
                )
            return self.fitted
        self.task = self._checked_task()
        train = self.parts.train
        mean, std = 0.0, 1.0
        if self.task == "regression":
            assert graph.target is not None
            mean, std = fit_target(graph.target, train, self.log_target, self.scale_target)
        return GraphSpec(
            task=self.task,
            num_nodes=graph.num_nodes,
            num_features=graph.features.shape[1],
            direction=self.direction,
            sparse_features=not isinstance(graph.features, np.ndarray),
            weighted=graph.edge_weight is not None,
            fingerprint=self.fingerprint,
            class_names=self._class_names(),
            scaling=fit_scaling(self.scaling, graph.features, train),
            log_target=self.log_target,
            target_mean=mean,
            target_std=std,
            preprocessing=graph.preprocessing,
            rarer_class=self._rarer_class(),
            split_key=self.split_key,
        )

    @cached_property
    def source(self) -> BatchSource:
        """Cuts subgraphs out of the whole graph."""
        return BatchSource(self.adjacency, self.graph.features, self.spec.scaling)

    @cached_property
    def examples(self) -> Examples:
        module, _, name = _EXAMPLES[self.spec.task].partition(":")
        return getattr(import_module(module), name)(self)

    @cached_property
    def weight_of_class(self) -> np.ndarray | None:
        if not self.class_weights or self.graph.target is None:
            return None
        classes = self.graph.target[self.parts.train]
        counts = np.bincount(classes[classes >= 0], minlength=self.spec.num_classes)
        return (max(counts.sum(), 1) / len(counts) / counts.clip(1)).astype(np.float32)

    @property
    def visible_nodes(self) -> np.ndarray | None:
        """The nodes that training may see, or `None` for all."""
        return self.parts.not_held_out(self.graph.num_nodes) if self.inductive else None

    def prepare_data(self) -> None:
        self.download()

    def setup(self, stage: str | None = None) -> None:
        # A Trainer names its stage, and calls this before the model can choose a task or a spec.
        if stage is None or self.trainer is None:
            _ = self.spec

    def train_dataloader(self) -> TrainingLoader:
        source = self.source.with_adjacency(self.examples.adjacency)
        if (visible := self.visible_nodes) is not None:
            source = source.restricted_to(visible, self._features_among(visible))
        seed = torch.initial_seed() % 2**32
        if self.trainer is not None:
            # All processes draw the same steps, and each takes its share of them.
            seed = self.trainer.strategy.broadcast(seed)
        return TrainingLoader(
            source, self.examples, self._needs(), self.fanout, self._share(), seed, self.trainer
        )

    def val_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> EvaluationLoader:
        return EvaluationLoader.of_all_nodes(
            self.source, self._needs(), self.fanout is not None, self._share()
        )

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        # Lightning's true precisions cast only the tensors that they can see.
        dtype = None if self.trainer is None else self.trainer.lightning_module.dtype
        return batch.to(device, dtype if isinstance(dtype, torch.dtype) else None)

    def _evaluation_loader(self, stage: str) -> EvaluationLoader:
        source = self.source.with_adjacency(self.examples.adjacency)
        items = self.examples.evaluation(stage)
        return EvaluationLoader(source, items, self._needs(), bool(self.fanout), self._share())

    def _features_among(self, visible: np.ndarray) -> Features:
        """The features as they would be without the other nodes."""
        return self.graph.features

    def _needs(self) -> Needs:
        if self.needs is None:
            raise UsageError("Batches depend on the model: use this data module with a zoo model.")
        return self.needs

    def _share(self) -> Share:
        if self.trainer is None:
            return Share(0, 1)
        return Share(self.trainer.global_rank, self.trainer.world_size)

    @cached_property
    def _key(self) -> str | None:
        key = self.source_key()
        return key and f"{type(self).__module__}.{type(self).__qualname__} {key}"

    def _class_names(self) -> list[str] | None:
        graph = self.graph
        if graph.target is None or not graph.has_classes:
            return None
        return graph.class_names or [str(label) for label in range(int(graph.target.max()) + 1)]

    def _rarer_class(self) -> int:
        if self.graph.target is None or not self.graph.has_classes:
            return 1
        classes = self.graph.target[self.parts.train]
        return int((classes == 1).sum() <= (classes == 0).sum())

    def _checked_task(self) -> str:
        graph, name = self.graph, type(self).__name__
        natural = "classification" if graph.has_classes else "regression"
        task = self.task or natural
        if task in ("classification", "regression"):
            if graph.target is None:
                raise UsageError(
                    f"{name} has no target. Name one, or use --data.task embedding or link."
                )
            if task != natural:
                raise UsageError(f"The target of {name} suits {natural}, not {task}.")
            for option in ("pairs", "p", "q"):
                if getattr(self, option) is not None:
                    raise UsageError(
                        f"--data.{option} needs --data.task embedding or link, not {task}."
                    )
        if self.class_weights and task != "classification":
            raise UsageError(f"--data.class_weights needs classification, not {task}.")
        if self.log_target and task != "regression":
            raise UsageError(f"--data.log_target needs regression, not {task}.")
        return task

    def _check_ranges(self) -> None:
        for name in ("split_index", "split_seed", "val_size", "test_size"):
            check_range(f"--data.{name}", getattr(self, name), at_least=0)
        for name in ("val_size", "test_size"):
            if (size := getattr(self, name)) > 1 and size % 1:
                raise UsageError(f"--data.{name} takes a share below 1 or a count, not {size}.")
        for name in ("batch_size", "walks_per_node", "window", "hops", "negatives"):
            check_range(f"--data.{name}", getattr(self, name), at_least=1)
        check_range("--data.walk_length", self.walk_length, at_least=2)
        check_range("--data.p", self.p, above=0)
        check_range("--data.q", self.q, above=0)
        fanout = self.fanout
        if fanout is not None and (
            not fanout or any(not 0 < n < 2**31 and n != -1 for n in fanout)
        ):
            raise UsageError(
                f"--data.fanout takes counts from 1 to 2³¹ − 1, or -1 for all, not {fanout}."
            )

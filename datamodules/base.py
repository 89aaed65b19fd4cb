"""The LightningDataModule that every data set extends."""

import copy
import hashlib
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from datamodules.batching.batch import Batch, Needs
from datamodules.batching.examples import Examples
from datamodules.batching.loaders import EvaluationLoader, Share, TrainingLoader
from datamodules.batching.source import BatchSource, EdgeFeatures
from datamodules.collection import sampler, structure
from datamodules.core import checks, drift, wants
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Features, Graph, Split
from datamodules.core.parallel_edges import adjacency_of
from datamodules.core.profile import profile_of
from datamodules.core.scaling import fit_scaling, fit_target
from datamodules.core.several_targets import fit_targets
from datamodules.core.spec import GraphSpec
from datamodules.core.splits import fold_split, random_split
from datamodules.core.tamed_scaling import is_skewed_amount
from datamodules.core.target_kinds import TargetKind, strata
from datamodules.edge_features import check_edge_features, fit_edge_scaling
from datamodules.errors import UsageError
from datamodules.network import made_features
from datamodules.options import DataOptions
from datamodules.relational.sampler import BATCH_SIZE, HistorySource
from datamodules.storage import mapped

if TYPE_CHECKING:
    import pyarrow


class GraphDataModule(DataOptions):
    """One graph, split and batched for one task. A subclass only has to implement `read`."""

    #: In a view: the trained model's spec, and what the model asks of its batches.
    fitted: GraphSpec | None = None
    needs: Needs | None = None
    #: The task to take when neither the user nor the model names one, and there is no target.
    usual_task: str | None = None
    _origin: Any = None
    _latest_view: Any = None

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

    def view(self, task: str | None = None, fitted: GraphSpec | None = None) -> Self:
        """A copy for one model, which leaves these options alone and shares what is already read.

        Args:
            task: The task to take, unless the user has named one.
            fitted: A trained model's spec. The view then fits nothing on this graph.
        """
        origin = (self._origin or self).use_tasks(self._find_task)
        task = fitted.task if fitted else origin.task or task or origin.usual_task
        if fitted is None and task == origin.task:
            origin.prepare_data()
            _ = origin.spec
        view = copy.copy(origin)
        view._origin, view._latest_view, view.fitted = origin, None, fitted
        if task is not None and task != origin.task:
            view._take_task(task)
        if fitted is not None:
            view.direction, view.scaling = fitted.direction, fitted.scaling["method"]

        def serves(data: GraphDataModule) -> bool:
            if fitted is None:
                return data.fitted is None and data.task == task
            return vars(data).get("spec") == fitted

        done = next((vars(data) for data in (self.in_use, self, origin) if serves(data)), {})
        view.needs = done.get("needs")
        for name in self._cached_names():
            vars(view).pop(name, None)
            vars(view).update({name: done[name]} if name in done else {})
        self._latest_view = view
        return view

    @property
    def in_use(self) -> Self:
        """The view of the model that was attached last, whose batches the loaders give."""
        return self._latest_view or self

    def serve(self, needs: Needs) -> None:
        """Cut this view's batches to a model's needs."""
        if needs.edge_features:
            check_edge_features(self.spec, self.graph)
        if needs != self.needs:
            vars(self).pop("examples", None)
        self.needs, self.log_target = needs, self.spec.log_target
        if self.spec.schema:
            self.fanout, self.batch_size = self.spec.schema["fanout"], self.batch_size or BATCH_SIZE
        if self.spec.packed:
            self.batch_size = self.batch_size or sampler.BATCH_SIZE

    @cached_property
    def graph(self) -> Graph:
        self._check_task_is_known()
        return mapped.cached_graph(self._key, self.read)

    @cached_property
    def parts(self) -> Split:
        """The training, validation and test nodes."""
        return self._split_of(self.graph)

    def _split_of(self, graph: Graph) -> Split:
        if graph.split is not None:
            return graph.split
        nodes = np.flatnonzero(graph.labelled)
        if len(nodes) == 0:
            return Split(nodes, nodes, nodes)
        if graph.packed and self.fitted and self.fingerprint != self.fitted.fingerprint:
            return Split(nodes[:0], nodes[:0], nodes)  # Of other graphs, a test scores all.
        return self.draw_split(nodes, None if graph.target is None else strata(graph.target[nodes]))

    def draw_split(self, nodes: np.ndarray, classes: np.ndarray | None) -> Split:
        """A seeded split of `nodes`, stratified by any `classes`."""
        if self.split == "kfold":
            fold = self.split_seed, self.folds, self.split_index
            return fold_split(nodes, classes, self.val_size, *fold)
        sizes = (0.2, 0.2) if self.wants.links else (self.val_size, self.test_size)
        return random_split(nodes, classes, *sizes, self.split_seed + self.split_index)

    @cached_property
    def adjacency(self) -> Adjacency:
        """All edges, in the chosen direction."""
        graph = self.graph
        return mapped.cached_adjacency(
            self._key and f"{self._key} {self.direction}",
            lambda: adjacency_of(graph, self.direction),
        )

    @cached_property
    def fingerprint(self) -> str:
        """Identifies this graph's edges and node ids."""
        digest = hashlib.sha256(self.adjacency.checksum().encode())
        if within := self.graph.linked or self.graph.packed:
            digest.update(within.checksum().encode())
        if self.graph.node_ids is not None:
            digest.update("\0".join(self.graph.node_ids.to_pylist()).encode())
        return digest.hexdigest()[:16]

    @property
    def split_key(self) -> str:
        """Identifies which of this graph's nodes or links are trained on."""
        if self.wants.links:
            order = "time" if self.split == "time" else self.split_seed + self.split_index
            return f"{order} {self.val_size:g} {self.test_size:g}"
        return hashlib.sha256(self.parts.train.tobytes()).hexdigest()[:16]

    @property
    def split_has_changed(self) -> bool:
        """Whether the trained model is known to have trained on other nodes or links."""
        return self.spec.split_key not in ("", self.split_key)

    @cached_property
    def evaluation_digest(self) -> str:
        """Identifies what validation and test score, so that unlike scores are kept apart."""
        digest = hashlib.sha256(str(self.graph.num_nodes).encode())
        if self.rank_against != "all":
            digest.update(self.rank_against.encode())
        for stage in ("val", "test"):
            if self.wants.links:
                digest.update(self.examples.evaluation(stage).nodes.tobytes())
            elif self.graph.target is not None:
                nodes = getattr(self.parts, stage)
                digest.update(nodes.tobytes() + self._digested(self.graph.target[nodes]).tobytes())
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
        apart = "; a model that reads edge features merges only equal, opposite ones"
        note += weights if adjacency.weight is not None else ""
        return [*notes, note + (apart if adjacency.spans is not None else "")]

    @property
    def warnings(self) -> list[str]:
        """Sentences on what was dropped, makes scores meaningless, or is unlike training."""
        graph, found = self.graph, list(self.graph.warnings)
        if not self.wants.links:
            found += map(graph.worded, checks.overlaps(self.parts))
        if self.fitted is not None:
            now = drift.of_graph(graph, self.parts.train)
            found += drift.changes(self.fitted, now, self.fingerprint == self.fitted.fingerprint)
        elif not self.wants.pairs:
            found += map(graph.worded, checks.constant_targets(graph, self.parts.train))
        return found

    def outline(self) -> list[str] | None:
        """What `zoo info` shows in place of a graph, if the options do not yet make one."""
        return None

    def class_titles(self) -> list[str] | None:
        """What to call each class for a reader. Tables of results use `spec.class_names`."""
        return self.spec.class_names

    def feature_sources(self) -> list[str]:
        """For each feature, the name of the user's column that it comes from."""
        graph = self.graph
        return list(graph.feature_sources or (f"x{i}" for i in range(graph.features.shape[1])))

    @cached_property
    def spec(self) -> GraphSpec:
        graph = self.graph
        if graph.packed is not None:
            structure.check_options(self)
        if self.fitted is not None:
            structure.check_level(self.fitted, graph)
            if (width := (graph.packed or graph).features.shape[1]) != self.fitted.num_features:
                raise UsageError(
                    f"The model was trained on {self.fitted.num_features} features, "
                    f"but this graph has {width}."
                )
            if self.fitted.schema and graph.linked is None:
                raise UsageError("The model was trained on linked tables, and needs them now.")
            return self.fitted
        task, train = self._checked_task(), self.parts.train
        mean, std, log = 0.0, 1.0, bool(self.log_target)
        if graph.kind is TargetKind.VALUES and not self.wants.pairs:
            assert graph.target is not None
            if self.log_target is None and self.adapts and not (graph.target < 0).any():
                log = is_skewed_amount(graph.target[train])
            mean, std = fit_target(graph.target, train, log, self.scale_target)
        visible = self.visible_nodes
        seen = graph.features if visible is None else self._features_among(visible)
        spec = GraphSpec(
            task=task,
            num_nodes=graph.num_nodes,
            num_features=graph.features.shape[1],
            direction=self.direction,
            sparse_features=not isinstance(graph.features, np.ndarray),
            weighted=graph.edge_weight is not None,
            fingerprint=self.fingerprint,
            class_names=self._class_names(),
            scaling=fit_scaling(self.scaling, seen, train),
            log_target=log,
            target_mean=mean,
            target_std=std,
            preprocessing=graph.preprocessing,
            rarer_class=self._rarer_class(),
            split_key=self.split_key,
            targets=self._several_targets(),
            positive_class=self.positive_class(self._class_names()),
            schema=graph.linked.schema if graph.linked else {},
            profile=profile_of(self) if self.adapts else {},
            summaries=drift.to_store(drift.of_graph(graph, train)),
            num_edge_features=graph.num_edge_features,
            edge_scaling=fit_edge_scaling(self),
        )
        return spec if graph.packed is None else structure.about_nodes(spec, self)

    @cached_property
    def source(self) -> BatchSource:
        """Cuts subgraphs out of the whole graph."""
        if self.graph.linked is not None:
            return HistorySource(self.adjacency, self.graph.linked)
        if self.graph.packed is not None:
            return sampler.PackedSource(self.graph.packed, self.graph.features, self.spec)
        edges = EdgeFeatures.of(self.graph, self.spec.edge_scaling)
        return BatchSource(self.adjacency, self.graph.features, self.spec.scaling, None, edges)

    @cached_property
    def examples(self) -> Examples:
        return resolve_name((self.needs and self.needs.examples) or self.wants.examples)(self)

    @cached_property
    def weight_of_class(self) -> np.ndarray | None:
        if not self.class_weights or self.graph.target is None or not self.graph.has_classes:
            return None
        classes = self.graph.target[self.parts.train]
        counts = np.bincount(classes[classes >= 0], minlength=self.spec.num_classes)
        return (max(counts.sum(), 1) / len(counts) / counts.clip(1)).astype(np.float32)

    @property
    def visible_nodes(self) -> np.ndarray | None:
        """The nodes that training may see, or `None` for all."""
        graph = self.graph
        return self.parts.not_held_out(graph.num_nodes, graph.held_out) if self.inductive else None

    def prepare_data(self) -> None:
        self.download()

    def setup(self, stage: str | None = None) -> None:
        # A Trainer names its stage, and calls this before the model can choose a task or a spec.
        if stage is None or self.trainer is None:
            _ = self.spec

    def train_dataloader(self) -> TrainingLoader:
        data = self.in_use
        source = data.source.with_adjacency(data.examples.adjacency)
        if isinstance(source, HistorySource):
            source = source.for_training()
        if (visible := data.visible_nodes) is not None:
            source = source.restricted_to(visible, data._features_among(visible))
        seed = torch.initial_seed() % 2**32
        if self.trainer is not None:
            # All processes draw the same steps, and each takes its share of them.
            seed = self.trainer.strategy.broadcast(seed)
        return TrainingLoader(
            source, data.examples, self._needs(), self.fanout, self._share(), seed, self.trainer
        )

    def val_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> EvaluationLoader:
        return EvaluationLoader.of_all_nodes(
            self.in_use.source, self._needs(), self.fanout is not None, self._share()
        )

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        # Lightning's true precisions cast only the tensors that they can see.
        dtype = None if self.trainer is None else self.trainer.lightning_module.dtype
        return batch.to(device, dtype if isinstance(dtype, torch.dtype) else None)

    def _evaluation_loader(self, stage: str) -> EvaluationLoader:
        data = self.in_use
        source = data.source.with_adjacency(data.examples.adjacency)
        items = data.examples.evaluation(stage)
        return EvaluationLoader(source, items, self._needs(), bool(self.fanout), self._share())

    def _features_among(self, visible: np.ndarray) -> Features:
        """The features as they would be without the other nodes."""
        graph = self.graph
        plans = (
            made_features.stored_plan(graph.preprocessing) if graph.features_from_edges else None
        )
        if not isinstance(plans, list):
            return graph.features
        directed = self.direction != "undirected"
        profile = made_features.degree_profile(graph.edges, graph.num_nodes, directed, visible)
        return made_features.from_degrees(profile, plans).features

    def _fitting_nodes(
        self, split: Split | None, num_nodes: int, held_out: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The nodes that features are fitted on, and those that training sees if not all."""
        if split is None:
            return np.arange(num_nodes), None
        visible = split.not_held_out(num_nodes, held_out) if self.inductive else None
        if self.wants.links:
            return np.arange(num_nodes), visible
        if self.wants.pairs:
            return split.not_held_out(num_nodes) if visible is None else visible, visible
        return split.train, visible

    @property
    def _target_wants(self) -> wants.Wants:
        """Without a task, the options that suit only one kind of target say which is meant."""
        if self.task or not (self.log_target or self.class_weights):
            return self.wants
        return wants.VALUES if self.log_target else wants.CLASSES

    def _digested(self, target: np.ndarray) -> np.ndarray:
        """The form in which targets enter `evaluation_digest`."""
        return target

    def _needs(self) -> Needs:
        if (needs := self.in_use.needs) is None:
            raise UsageError("Batches depend on the model: use this data module with a zoo model.")
        return needs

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

    def _several_targets(self) -> list[dict[str, Any]]:
        if self.wants.pairs or not self.graph.has_several_targets:
            return []
        options = bool(self.log_target), self.scale_target, self.class_weights
        return fit_targets(self.graph, self.parts.train, *options)

    def _checked_task(self) -> str:
        kind, name = self.graph.kind, type(self).__name__
        natural = self._find_task((kind or TargetKind.VALUES).task)
        # `classification` and `regression` stand for their families, whatever the target's shape.
        task, asked = (self.task, self.wants) if self.task else natural
        if task == natural[1].family:
            task, asked = natural
        if not asked.pairs:
            if kind is None:
                raise UsageError(
                    f"{name} has no target. Name one, or use --data.task embedding or link."
                )
            if (asked.classes, asked.several) != (kind.discrete, kind.several):
                raise UsageError(f"The target of {name} suits {kind.task}, not {task}.")
            for option in ("pairs", "p", "q"):
                if getattr(self, option) is not None:
                    raise UsageError(
                        f"--data.{option} needs --data.task embedding or link, not {task}."
                    )
        if self.rank_against != "all" and not asked.links:
            raise UsageError(f"--data.rank_against needs --data.task link, not {task}.")
        for option in ("class_weights", "positive"):
            if getattr(self, option) and not asked.classes:
                raise UsageError(f"--data.{option} needs classification, not {task}.")
        if self.log_target and not asked.values:
            raise UsageError(f"--data.log_target needs regression, not {task}.")
        return task

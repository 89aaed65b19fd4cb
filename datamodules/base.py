"""The LightningDataModule that every data set extends."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from datamodules.batching.batch import Batch, Needs
from datamodules.batching.dataset import Dataset
from datamodules.batching.examples import Examples
from datamodules.batching.loaders import EvaluationLoader, Share, TrainingLoader
from datamodules.batching.sampler import Sampler
from datamodules.batching.structure import Training
from datamodules.core import checks
from datamodules.core.adjacency import Adjacency
from datamodules.core.graph import Graph, Split
from datamodules.core.spec import GraphSpec, Origin
from datamodules.core.splits import fold_split, random_split
from datamodules.core.target import Target
from datamodules.core.target_kinds import strata
from datamodules.errors import UsageError
from datamodules.fitting import check_edges, check_fits, check_floor, checked_task, fit_spec, typed
from datamodules.network.structure import Network
from datamodules.options import DataOptions
from datamodules.provenance import Provenance, key_of
from datamodules.questions import gathering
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

    def read(self) -> Graph | Dataset:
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

    def view(
        self, task: str | None = None, fitted: GraphSpec | None = None, learns: bool = False
    ) -> Self:
        """A copy for one model, which leaves these options alone and shares what is already read.

        Args:
            task: The task to take, unless the user has named one.
            fitted: A trained model's spec. The view then fits nothing on this graph.
            learns: Whether the model is about to be trained.
        """
        origin = (self._origin or self).use_tasks(self._find_task)
        task = fitted.task if fitted else origin.task or task or origin.usual_task
        if fitted is None and task == origin.task:
            origin.prepare_data()
            _ = origin.spec
        view = copy.copy(origin)
        view._origin, view._latest_view, view.fitted = origin, None, fitted
        view.fine_tunes = learns and fitted is not None
        if task is not None and task != origin.task:
            view._take_task(task)
        if fitted is not None:
            view.direction, view.scaling = fitted.direction, fitted.scaling["method"]

        def serves(data: GraphDataModule) -> bool:
            if fitted is None:
                return data.fitted is None and data.task == task
            splits = not learns or data.fine_tunes or data.fitted is None
            return splits and vars(data).get("spec") == fitted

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
        check_edges(self.spec, self.dataset, needs)
        if needs != self.needs:
            vars(self).pop("examples", None)
        self.needs = needs
        if not self.spec.targets:  # Each of several decides for itself.
            self.log_target = self.spec.log_target
        structure = self.dataset.structure
        self.fanout = structure.fanout(self.fanout)
        self.batch_size = self.batch_size or structure.batch_size

    @cached_property
    def _read(self) -> Graph | Dataset:
        self._check_task_is_known()
        read = mapped.cached_graph(self._key, gathering()(self.read))
        return typed(read, self, self.fitted) if isinstance(read, Graph) else read

    @cached_property
    def dataset(self) -> Dataset:
        """The rows to predict, their target and what lies around them."""
        if isinstance(read := self._read, Dataset):
            return read
        return Network(read, self.direction, self._key).dataset()

    @property
    def graph(self) -> Graph:
        """What `read` gave. Of other data than one graph, it has only the rows, as nodes."""
        return read if isinstance(read := self._read, Graph) else read.as_graph()

    @property
    def adjacency(self) -> Adjacency:
        """All edges between the rows, in the chosen direction."""
        return self.dataset.structure.links(self.dataset.rows)

    @cached_property
    def parts(self) -> Split:
        """The training, validation and test nodes. None to test is one that the model has seen."""
        given = self.dataset.split or self.split_of(self.dataset.target)
        return given if self.wants.links else self.provenance.rows_apart(given)

    def split_of(self, target: Target | None) -> Split:
        """A seeded split of the rows that have a target."""
        nodes = np.flatnonzero(() if target is None else target.labelled)
        if target is None or len(nodes) == 0:
            return Split(nodes, nodes, nodes)
        return self.draw_split(nodes, strata(target.values[nodes]))

    def draw_split(self, nodes: np.ndarray, classes: np.ndarray | None) -> Split:
        """A seeded split of `nodes`, stratified by any `classes`."""
        if self.split == "kfold":
            fold = self.split_seed, self.folds, self.split_index
            return fold_split(nodes, classes, self.val_size, *fold)
        sizes = (0.2, 0.2) if self.wants.links else (self.val_size, self.test_size)
        return random_split(nodes, classes, *sizes, self.split_seed + self.split_index)

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(self.dataset, self.fitted, self.all_new, self.accept_drift, self.refits)

    @property
    def fingerprint(self) -> str:
        """Identifies this graph's edges and node ids."""
        return self.provenance.fingerprint

    @property
    def digest(self) -> str:
        """Identifies all that was read."""
        return self.provenance.digest

    @property
    def split_key(self) -> str:
        """Identifies which of this graph's nodes or links are trained on."""
        if self.wants.links:
            order = "time" if self.split == "time" else self.split_seed + self.split_index
            return f"{order} {self.val_size:g} {self.test_size:g}{' repeats' * self.repeats}"
        return key_of(self.parts.train)

    @property
    def is_as_trained(self) -> bool:
        """Whether the data and its split are those that the model learnt from."""
        return self.provenance.is_as_trained(self.split_key, key_of(*self._items[1:]))

    def origin(self) -> Origin:
        """That of a model which learns from this data."""
        return self.provenance.origin(self.split_key, self._items)

    def check_scores(self, stage: str) -> None:
        """Refuse to score `val` or `test` where a trained model's scores may be wrong."""
        if self.provenance.fitted is not None:
            self.provenance.check_scores(self.split_key, self._items, stage == "test")
            self.provenance.refuse(self.provenance.target_doubts(self.parts.train))

    @cached_property
    def evaluation_digest(self) -> str:
        """Identifies what validation and test score, so that unlike scores are kept apart."""
        digest = hashlib.sha256(str(len(self.dataset.rows)).encode())
        if self.rank_against != "all":
            digest.update(self.rank_against.encode())
        for stage in ("val", "test"):
            if self.wants.links:
                digest.update(self.examples.evaluation(stage).nodes.tobytes())
            elif (target := self.dataset.target) is not None:
                nodes = getattr(self.parts, stage)
                digest.update(nodes.tobytes() + self._digested(target.values[nodes]).tobytes())
        return digest.hexdigest()[:16]

    @property
    def notes(self) -> list[str]:
        """Lines that tell the user what was understood of their own graph."""
        notes = self.dataset.report.notes
        return notes and notes + self.dataset.structure.notes()

    @property
    def warnings(self) -> list[str]:
        """Sentences on what was dropped, makes scores meaningless, or is unlike training."""
        data, train = self.dataset, self.parts.train
        found, worded = list(data.report.warnings), data.structure.worded
        if self.fitted is not None:
            found += self.provenance.doubts() + self.provenance.target_doubts(train)
        elif data.target is not None and not self.wants.pairs:
            found += map(worded, checks.constant_targets(data.target, train))
        return found

    @classmethod
    def settings_to_predict(cls, given: Mapping[str, object]) -> dict[str, object]:
        """The arguments to change for a prediction, if that is about other rows than a test."""
        return {}

    def outline(self) -> list[str] | None:
        """What `zoo info` shows in place of a graph, if the options do not yet make one."""
        return None

    def class_titles(self) -> list[str] | None:
        """What to call each class for a reader. Tables of results use `spec.class_names`."""
        return self.spec.class_names

    def feature_sources(self) -> list[str]:
        """For each feature, the name of the user's column that it comes from."""
        rows = self.dataset.rows
        return list(rows.sources or (f"x{i}" for i in range(rows.features.shape[1])))

    @cached_property
    def spec(self) -> GraphSpec:
        data = self.dataset
        if self.fitted is not None:
            check_fits(self.fitted, data)
        self.check_honoured([type(data.structure)])
        if self.fitted is not None:
            self.provenance.refuse(self.provenance.doubts())
            if self.fine_tunes and self.wants.values and data.target is not None:
                check_floor(self.fitted, data.target.values[self.parts.train])
            return self.fitted
        task, parts = checked_task(self, data.target), self.parts
        training = Training(parts.train, self.visible_nodes, self.seen_edges, self.scaling)
        return fit_spec(task, self, data, parts, training, self.origin())

    @cached_property
    def sampler(self) -> Sampler:
        """Cuts batches out of all the data."""
        return self.dataset.structure.sampler(self.dataset.rows, self.spec)

    @property
    def scoring_sampler(self) -> Sampler:
        """The same without any links that are held out, for training and evaluation."""
        return self.examples.without_held_out(self.sampler)

    def training_sampler(self) -> Sampler:
        """The same without all else that training may not see."""
        return self.dataset.structure.for_training(self.scoring_sampler, self.visible_nodes)

    @cached_property
    def examples(self) -> Examples:
        return resolve_name((self.needs and self.needs.examples) or self.wants.examples)(self)

    @cached_property
    def rounds(self) -> Any:
        return resolve_name("datamodules.examples.rounds:Rounds")(self)

    @cached_property
    def weight_of_class(self) -> np.ndarray | None:
        if not self.class_weights or self.dataset.classes is None:
            return None
        classes = self.dataset.classes[self.parts.train]
        counts = np.bincount(classes[classes >= 0], minlength=self.spec.num_classes)
        return (max(counts.sum(), 1) / len(counts) / counts.clip(1)).astype(np.float32)

    @property
    def visible_nodes(self) -> np.ndarray | None:
        """The nodes that training may see, or `None` for all."""
        if not self.inductive or self.provenance.holds_nothing_out:
            return None
        return self.parts.not_held_out(len(self.dataset.rows), self.dataset.structure.held_out())

    def seen_edges(self, graph: Graph | None = None) -> np.ndarray:
        """The numbers of the edges that are neither held out nor touch a hidden node.

        A reader may ask this about the `graph` that it is making, before that has edge features.
        """
        data, graph = copy.copy(self), graph or self.graph
        count = graph.edges.shape[1]
        if graph.edge_features is None:
            # With any features, an adjacency knows which edges it holds. These merge none.
            graph = replace(graph, edge_features=np.arange(count)[:, None])
        vars(data).update(_read=graph, _key=None)
        seen = np.ones(count, dtype=bool)
        if (visible := data.visible_nodes) is not None:
            seen &= np.isin(graph.edges, visible).all(axis=0)
        if self.wants.links:
            kept = data.examples.adjacency
            edges = kept.listed_edges(np.arange(len(kept.cols)))[0]
            seen &= np.bincount(edges, minlength=count) > 0
        if not seen.any():
            raise UsageError(
                "Training sees no edge, so there is nothing to learn the edge features from. "
                "Leave them out, or --data.inductive."
            )
        return np.flatnonzero(seen)

    def prepare_data(self) -> None:
        self.download()

    def setup(self, stage: str | None = None) -> None:
        # A Trainer names its stage, and calls this before the model can choose a task or a spec.
        if stage is None or self.trainer is None:
            _ = self.spec

    def train_dataloader(self) -> TrainingLoader:
        data = self.in_use
        sampler = data.training_sampler()
        seed = torch.initial_seed() % 2**32
        if self.trainer is not None:
            # All processes draw the same steps, and each takes its share of them.
            seed = self.trainer.strategy.broadcast(seed)
        return TrainingLoader(
            sampler, data.examples, self._needs(), self.fanout, self._share(), seed, self.trainer
        )

    def val_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> EvaluationLoader:
        return EvaluationLoader.of_all_nodes(
            self.in_use.sampler, self._needs(), self.fanout is not None, self._share()
        )

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        # Lightning's true precisions cast only the tensors that they can see.
        dtype = None if self.trainer is None else self.trainer.lightning_module.dtype
        return batch.to(device, dtype if isinstance(dtype, torch.dtype) else None)

    def _evaluation_loader(self, stage: str) -> EvaluationLoader:
        data = self.in_use
        sampler, items = data.scoring_sampler, data.examples.evaluation(stage)
        data.check_scores(stage)
        if stage == "test" and self._share().rank == 0:
            data.provenance.warn_of_left_out(data.wants.links)
        return EvaluationLoader(sampler, items, self._needs(), bool(self.fanout), self._share())

    @property
    def _items(self) -> Split:
        """The rows or links of each part."""
        if not self.wants.links:
            return self.parts
        # Before a model has said what it needs, the examples are not worth keeping.
        examples = self.examples if self.needs else resolve_name(self.wants.examples)(self)
        return examples.split(self.parts)

    def _digested(self, target: np.ndarray) -> np.ndarray:
        """The form in which targets enter `evaluation_digest`."""
        return target

    def _needs(self) -> Needs:
        if (needs := self.in_use.needs) is None:
            raise UsageError("Batches depend on the model: use this data module with a zoo model.")
        return needs

    def _share(self) -> Share:
        trainer = self.trainer
        return Share(trainer.global_rank, trainer.world_size) if trainer else Share(0, 1)

    @cached_property
    def _key(self) -> str | None:
        key = self.source_key()
        return key and f"{type(self).__module__}.{type(self).__qualname__} {key}"

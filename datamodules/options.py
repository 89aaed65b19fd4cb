"""The options that every data set takes, with their checks and defaults."""

import copy
import inspect
import os
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from lightning.pytorch import LightningDataModule

from datamodules.batching.structure import Structure
from datamodules.core import wants
from datamodules.core.adjacency import DIRECTIONS
from datamodules.core.graph import Split
from datamodules.core.scaling import SCALINGS
from datamodules.errors import UsageError, check_choice, check_range
from datamodules.network.structure import Network
from datamodules.storage.addresses import SqlTable

#: The options whose defaults follow the task.
_BY_TASK = ("direction", "scaling", "val_size", "test_size", "negatives", "repeats")


class PairOptions(LightningDataModule):
    """How the embedding and link tasks draw pairs of nodes.

    Args:
        pairs: Where training finds similar nodes: walk (the embedding task's default), adjacency
            (the link task's) or khop.
        walk_length: Nodes in each random walk.
        walks_per_node: Walks that start at each node in an epoch.
        window: Greatest distance along a walk between similar nodes.
        p: Return parameter of the walks; a high value avoids stepping back.
        q: In-out parameter of the walks; a low value leads away from the start.
        hops: The k of khop.
        negatives: Random pairs drawn for each similar pair or training link. By default 1, and 8
            for ranking.
        rank_against: What mrr and hits@100 rank a held-out link against: all nodes, or the
            sampled non-links that auroc reads, which all links share as in OGB.
        repeats: Count and offer the items that a user has had before. It needs times.
        hide_links: In the embedding task, keep a tenth of the links from training, and score the
            vectors by how well they find those.
    """

    def __init__(
        self,
        pairs: str | None = None,
        walk_length: int = 20,
        walks_per_node: int = 1,
        window: int = 5,
        p: float | None = None,
        q: float | None = None,
        hops: int = 2,
        negatives: int | None = None,
        rank_against: str = "all",
        repeats: bool | None = None,
        hide_links: bool = False,
    ) -> None:
        super().__init__()
        self.repeats, self.hide_links = bool(repeats), hide_links
        self.pairs = pairs and check_choice("--data.pairs", pairs, ("walk", "adjacency", "khop"))
        self.walk_length, self.walks_per_node, self.window = walk_length, walks_per_node, window
        self.p, self.q, self.hops = p, q, hops
        self.negatives = 1 if negatives is None else negatives
        self.rank_against = check_choice("--data.rank_against", rank_against, ("all", "sampled"))
        for name in ("walks_per_node", "window", "hops", "negatives"):
            check_range(f"--data.{name}", getattr(self, name), at_least=1)
        check_range("--data.walk_length", walk_length, at_least=2)
        check_range("--data.p", p, above=0)
        check_range("--data.q", q, above=0)


class DataOptions(PairOptions):
    """The task, split, scaling and batching of a graph.

    Args:
        task: A name from `zoo list tasks`. By default it follows the target.
        direction: How messages travel: undirected, forward (along the edges) or reverse.
        scaling: Feature scaling: none, row (rows sum to 1), l2, standard, or tamed (standard,
            after straightening each skewed column).
        split: Which split to use. `random` is seeded and stratified, and so is `kfold`.
        split_index: Which of the data set's numbered splits to use.
        split_seed: Seeds random splits, apart from the weights' seed.
        val_size: Validation share (below 1) or count in a random split.
        test_size: Test share (below 1) or count in a random split.
        fanout: Neighbours sampled per node at each hop from the scored nodes, -1 for all.
            Giving it turns sampling on.
        batch_size: Items per step, over all devices. With `fanout` the default is 1024, and
            with a target per graph 64.
        inductive: Hide validation and test nodes entirely during training.
        class_weights: Weigh classes by the inverse of their training frequency.
        log_target: Learn the logarithm of the expected amount, by Tweedie's deviance. Predictions
            keep the target's units. By default, when adapting to a target with a long tail.
        scale_target: Standardise a regression target for training.
        positive: The class that auroc, ap and a threshold are about. By default the rarer of two.
        adapt: Let unset settings follow from what the training data is like. It is on, except for
            the benchmarks that each model's own defaults were made for.
        folds: How many folds `kfold` has. `split_index` names the one to test on.
        accept_drift: Let a trained model run on data that is unlike that of its training.
        all_new: A trained model has seen none of these nodes, rows, graphs or links, even where
            they have the ids or numbers of training's. A test then leaves none out.
        allow_unused: Train a model that ignores some of your inputs, such as edge features.
        ignore_relations: The relations whose edges are left out. '[]' keeps all, even one that
            seems to give the target away.
    """

    #: The names that `split` takes, the default first.
    splits: ClassVar[tuple[str, ...]] = ("random",)
    #: The arguments that name files, which a run stores as absolute paths.
    path_arguments: ClassVar[tuple[str, ...]] = ()
    #: The class path of the `Intake` for requests, if the reader has one of its own.
    intake: str | None = None
    #: The default of `adapt`.
    adapts_by_default: ClassVar[bool] = True
    #: The shapes that its data can have.
    shapes: ClassVar[tuple[type[Structure], ...]] = (Network,)
    #: Whether validation and the test are trained on too. See `for_refit`.
    refits = False
    task: str | None
    _find_task: wants.TaskFinder = staticmethod(wants.built_in)

    #: In a view: whether a trained model goes on learning, so that new rows are split.
    fine_tunes = False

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
        log_target: bool | None = None,
        scale_target: bool = True,
        positive: str | int | None = None,
        adapt: bool | None = None,
        folds: int = 10,
        accept_drift: bool = False,
        all_new: bool = False,
        allow_unused: bool = False,
        ignore_relations: list[str] | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.adapt = self.adapts_by_default if adapt is None else adapt
        # A plug-in's task is only a name until `use_tasks`.
        known = task is not None and task.lower() in wants.BUILT_IN
        self.task, self.wants = wants.built_in(task) if task and known else (task, wants.Wants())
        self.direction = check_choice(
            "--data.direction", direction or self.default("direction"), DIRECTIONS
        )
        self.scaling = check_choice("--data.scaling", scaling or self.default("scaling"), SCALINGS)
        self.split = check_choice("--data.split", split or self.default("split"), self.splits)
        self.split_index, self.split_seed, self.folds = split_index, split_seed, folds
        self.val_size = self.default("val_size") if val_size is None else val_size
        self.test_size = self.default("test_size") if test_size is None else test_size
        self.fanout, self.batch_size, self.inductive = fanout, batch_size, inductive
        self.class_weights, self.accept_drift, self.all_new = class_weights, accept_drift, all_new
        self.allow_unused = allow_unused
        one = isinstance(ignore_relations, str)
        self.ignore_relations: Any = [ignore_relations] if one else ignore_relations
        self.log_target, self.scale_target = log_target, scale_target
        self.positive = None if positive is None else str(positive)
        self._check_ranges()
        if (negatives := kwargs.get("negatives")) is None:
            self.negatives = self.default("negatives")
        if (repeats := kwargs.get("repeats")) is None:
            self.repeats = self.default("repeats")
        by_task = direction, scaling, val_size, test_size, negatives, repeats
        given = zip(_BY_TASK, by_task, strict=True)
        self._defaulted = [option for option, value in given if value is None]
        self._split_given = bool(split)
        self.check_honoured(self.shapes)

    @classmethod
    def idle_options(cls, shapes: Sequence[type[Structure]] | None = None) -> set[str]:
        """The shared options that none of these shapes honours. By default, none of its own."""
        return _shared_options().keys() - set().union(*(s.options for s in shapes or cls.shapes))

    def check_honoured(self, shapes: Sequence[type[Structure]]) -> None:
        """Refuse a task or an option that none of these shapes can honour."""
        if self.wants.pairs and all(shape.why_no_pairs for shape in shapes):
            raise UsageError(shapes[0].why_no_pairs.format(task=self.task))
        for name in sorted(self.idle_options(shapes)):
            usual = self.default(name) if name in _BY_TASK else _shared_options()[name]
            if getattr(self, name) != usual:
                raise UsageError(
                    f"--data.{name} does not apply to {type(self).__name__} with "
                    f"{shapes[0].title}. Leave it out."
                )

    @property
    def brings_own_inputs(self) -> bool:
        """Whether the user chose the inputs, and not a published data set or the zoo."""
        return False

    @property
    def adapts(self) -> bool:
        """Tasks on pairs of nodes have no labels to adapt to."""
        return self.adapt and not self.wants.pairs

    def input_files(self) -> list[Path]:
        """Every file of the user's that the data is read from. No output may replace one."""
        given = (getattr(self, name, None) for name in self.path_arguments)
        return [Path(each).expanduser() for each in given if isinstance(each, str | os.PathLike)]

    def input_tables(self) -> list[SqlTable]:
        """The same for the tables and queries of a database."""
        return []

    def default(self, option: str) -> Any:
        """The value of an option that the user left unset. `self.wants` is already known."""
        if option == "val_size" and self.split == "kfold":
            return 0.1
        return {
            "direction": "undirected",
            "scaling": "tamed" if self.adapts else "none",
            "split": self.splits[0],
            "negatives": self.wants.negatives,
            "repeats": False,
            "val_size": 0.05 if self.wants.links else 0.2,
            "test_size": 0.1 if self.wants.links else 0.2,
        }[option]

    def positive_class(self, names: list[str] | None) -> int | None:
        """The number of the class that `positive` names."""
        if self.positive is None:
            return None
        if not names:
            raise UsageError("--data.positive needs a single target that has classes.")
        for spelling in (self.positive, f"{self.positive}.0"):
            if spelling in names:
                return names.index(spelling)
        return names.index(check_choice("--data.positive", self.positive, names))

    def use_tasks(self, find: wants.TaskFinder) -> Self:
        """Look tasks up with `find`, which may know more than the built-in ones."""
        self._find_task = find
        if self.task is not None and find(self.task) != (self.task, self.wants):
            self._take_task(self.task)
            self.split = self.split if self._split_given else self.default("split")
            self._check_ranges()
            for name in self._cached_names():
                vars(self).pop(name, None)
        return self

    def for_refit(self) -> Self:
        """A copy that holds nothing out, unless this is one already."""
        if self.refits:
            return self
        whole = copy.copy(self)
        for name in (*self._cached_names(), "_origin", "_latest_view"):
            vars(whole).pop(name, None)
        whole.refits = True
        return whole

    @property
    def _target_wants(self) -> wants.Wants:
        """Without a task, the options that suit only one kind of target say which is meant."""
        if self.task or not (self.log_target or self.class_weights):
            return self.wants
        return wants.VALUES if self.log_target else wants.CLASSES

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

    @classmethod
    @cache
    def _cached_names(cls) -> list[str]:
        return [
            name for name, _ in inspect.getmembers(cls, lambda x: isinstance(x, cached_property))
        ]

    def _check_task_is_known(self) -> None:
        if self.task is not None and not self.wants.family:
            self._find_task(self.task)

    def _take_task(self, task: str) -> None:
        self.task, self.wants = self._find_task(task)
        for option in self._defaulted:
            setattr(self, option, self.default(option))

    def _check_ranges(self) -> None:
        for name in ("split_index", "split_seed", "val_size", "test_size"):
            check_range(f"--data.{name}", getattr(self, name), at_least=0)
        for name in ("val_size", "test_size"):
            if (size := getattr(self, name)) > 1 and size % 1:
                raise UsageError(f"--data.{name} takes a share below 1 or a count, not {size}.")
        check_range("--data.folds", self.folds, at_least=2)
        if self.split == "kfold":
            check_range("--data.split_index", self.split_index, below=self.folds)
            if self.wants.links:
                raise UsageError("Links cannot be split into folds. Use --data.split random.")
        check_range("--data.batch_size", self.batch_size, at_least=1)
        fanout = self.fanout
        if fanout is not None and (
            not fanout or any(not 0 < n < 2**31 and n != -1 for n in fanout)
        ):
            raise UsageError(
                f"--data.fanout takes counts from 1 to 2³¹ − 1, or -1 for all, not {fanout}."
            )


@cache
def _shared_options() -> dict[str, object]:
    """Each one's default."""
    signatures = (inspect.signature(cls).parameters for cls in (PairOptions, DataOptions))
    return {name: p.default for each in signatures for name, p in each.items() if name != "kwargs"}

"""What a model declares about itself, and the arguments that it was given."""

from typing import Any, ClassVar

import torch

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from zoo.shapes.base import Trial
from zoo.storage.arguments import Record
from zoo.storage.records import Arguments
from zoo.tasks.base import Task
from zoo.tasks.methods import Method
from zoo.training import internals
from zoo.values import Defaults, SearchSpace, Values


class Settings(internals.QuickHooks):
    #: The tasks that the model supports, with any that extend them.
    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression", "embedding", "link")
    #: The task to take when the user names none, if not the one that suits the target.
    preferred_task: ClassVar[str | None] = None
    #: By task, the model that does its job there, unless it is given options of its own.
    stand_ins: ClassVar[dict[str, str]] = {}
    #: Whether trained weights mean anything on another graph.
    inductive: ClassVar[bool] = True
    citation: ClassVar[str] = ""
    #: What `zoo tune` tries: a list of choices, or `low`, `high` and `log`.
    search_space: ClassVar[SearchSpace] = {
        "lr": {"low": 1e-3, "high": 5e-2, "log": True},
        "weight_decay": {"low": 1e-6, "high": 1e-2, "log": True},
    }
    #: Values of unset arguments, for all tasks (`*`), one, or one method. Subclasses add to them.
    defaults: ClassVar[Defaults] = {
        "*": {"lr": 0.01, "weight_decay": 5e-4},
        "embedding": {"lr": 0.005, "weight_decay": 0.0},
        "link": {"weight_decay": 0.0},
        "cca": {"lr": 0.001},
        "dgi": {"lr": 0.001},
    }
    run_defaults: ClassVar[Defaults] = {
        "*": {"max_epochs": 500, "patience": 100},
        "embedding": {"max_epochs": 100, "patience": 20},
        "link": {"max_epochs": 500, "patience": 100},
        "ranking": {"max_epochs": 200, "patience": 20},
        "completion": {"max_epochs": 100, "patience": 10},
        "cca": {"max_epochs": 20},
        "ncn": {"max_epochs": 100, "patience": 30},
    }

    task: Task
    dtype: torch.dtype  # Lightning declares that it may be a string, but never stores one.
    _record: Record
    _task_method: Method | None

    @property
    def settings(self) -> Arguments:
        """The constructor's arguments. Unset ones have their values once the model is built."""
        return dict(self.hparams)

    @property
    def constructor_arguments(self) -> Arguments:
        """The settings that the constructor takes, which a checkpoint and a config hold."""
        return self._record.arguments(self.settings)

    @classmethod
    def method_name(cls, name: str, settings: Arguments) -> str:
        """What tables call the model that is registered as `name`, given these settings."""
        return name

    @classmethod
    def trials(cls, data: GraphDataModule) -> list[Trial]:
        """What `zoo auto` tries of a built-in model on this data, besides the usual networks."""
        suits = cls.preferred_task == data.spec.task
        return [Trial(cls.__name__, cls.__name__, {})] if suits else []

    def remember(self, **arguments: Any) -> None:
        """Keep other plain values for constructor arguments than those that were given."""
        self.hparams.update(arguments)
        internals.keep_hyperparameters(self)

    def run_default(self, name: str) -> Any:
        """`max_epochs` or `patience` for this model and its task."""
        return self._inherited("run_defaults")[name]

    def suggested(self, spec: GraphSpec) -> Values:
        """Values for unset arguments that suit this graph better than the zoo's `defaults`."""
        return {}

    def _inherited(self, attribute: str, plug_ins_only: bool = False) -> Arguments:
        classes = reversed(type(self).__mro__)
        chosen = (c for c in classes if not (plug_ins_only and c.__module__.startswith("zoo.")))
        tables = [vars(cls).get(attribute, {}) for cls in chosen]
        keys: tuple[str, ...] = ("*", self.task.wants.family, self.task.spec.task)
        keys += (self._task_method.name,) if self._task_method else ()
        parts = [table.get(key, {}) for key in keys for table in tables]
        return {name: value for part in parts for name, value in part.items()}

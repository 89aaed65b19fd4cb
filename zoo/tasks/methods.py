"""The model's choice of a registered objective or decoder, and the task that follows from it."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.registry import KINDS, TASKS
from zoo.tasks.base import Task
from zoo.tasks.completion import Completion
from zoo.tasks.embedding import Embedding
from zoo.tasks.link import Link


class Method:
    """A registered class that one option of the model names, with its arguments.

    Attributes:
        kind: Its registry.
        default: The name that leaves the task as it is.
    """

    kind: ClassVar[str]
    flag: ClassVar[str]
    default: ClassVar[str]

    def __init__(self, name: str, arguments: Mapping[str, object] | None) -> None:
        registry = KINDS[self.kind]
        self.name, self.cls = registry.find(name).name, registry.load(name)
        self.arguments = dict(arguments or {})
        if self.name == self.default and arguments:
            raise UsageError(f"{self.flag} {self.name} takes no {self.flag}_args.")
        # Wrong arguments are refused before any data is read.
        if mistake := self._mistake():
            raise UsageError(f"In {self.flag}_args, {mistake}")

    def task(self, spec: GraphSpec) -> Task:
        raise NotImplementedError

    def suits(self, spec: GraphSpec) -> bool:
        try:
            return self.task(spec) is not None
        except UsageError:
            return False

    def make(self, first: object) -> Any:
        """An instance of the class, whose first argument the zoo gives."""
        try:
            return self.cls(first, **self.arguments)
        except UsageError as error:
            raise UsageError(f"In {self.flag}_args, {error}") from None

    def _mistake(self) -> str:
        signature = inspect.signature(self.cls)
        takes = dict(list(signature.parameters.items())[1:])
        try:
            signature.bind(None, **self.arguments)
        except TypeError as error:
            return f"{self.name} takes {', '.join(takes) or 'none'} ({error})."
        for name in self.arguments.keys() & takes.keys():
            value, wanted = self.arguments[name], takes[name].annotation
            if wanted in (int, float) and type(value) not in (int, wanted):
                return f"{name} must be a {'whole ' * (wanted is int)}number, not {value!r}."
        return ""


class ObjectiveChoice(Method):
    """An objective is an embedding task, which takes the place of the usual one."""

    kind, flag, default = "objective", "--model.embedding_loss", "pairs"

    def task(self, spec: GraphSpec) -> Task:
        if TASKS.load(spec.task) is not Embedding:
            raise UsageError(
                f"{self.flag} {self.name} needs --data.task embedding, not {spec.task}."
            )
        return self.make(spec)


class DecoderChoice(Method):
    """A decoder is a part of any link task."""

    kind, flag, default = "decoder", "--model.link_decoder", "dot"

    def task(self, spec: GraphSpec) -> Task:
        task = TASKS.load(spec.task)(spec)
        if not isinstance(task, Link | Completion):
            raise UsageError(f"{self.flag} {self.name} needs --data.task link, not {spec.task}.")
        task.make_decoder = self.make
        return task


def chosen_method(*methods: Method) -> Method | None:
    """The one that is not its option's default."""
    chosen = [method for method in methods if method.name != method.default]
    if len(chosen) > 1:
        raise UsageError(f"Give {' or '.join(method.flag for method in chosen)}, not both.")
    return chosen[0] if chosen else None


def task_for(spec: GraphSpec, method: Method | None) -> Task:
    return TASKS.load(spec.task)(spec) if method is None else method.task(spec)

"""The model's options that choose another way to do the embedding or the link task."""

import inspect
from typing import Any, NamedTuple

from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_choice
from zoo.registry import TASKS
from zoo.tasks.base import Task
from zoo.tasks.cca import CCA
from zoo.tasks.dgi import DGI
from zoo.tasks.ncn import NCN

#: By option: its task, and its values. The first one leaves the task as it is.
_OPTIONS: dict[str, tuple[str, dict[str, type[Task] | None]]] = {
    "embedding_loss": ("embedding", {"pairs": None, "cca": CCA, "dgi": DGI}),
    "link_decoder": ("link", {"dot": None, "ncn": NCN}),
}


class Method(NamedTuple):
    """An option of the model, its value, and the arguments for that."""

    option: str
    name: str
    arguments: dict[str, Any]

    @classmethod
    def chosen(cls, **options: tuple[str, dict[str, Any] | None]) -> "Method | None":
        """From each option's value and arguments."""
        found = []
        for option, (name, arguments) in options.items():
            known = _OPTIONS[option][1]
            name = check_choice(f"--model.{option}", name, known)
            if known[name] is not None:
                found.append(cls(option, name, arguments or {}))
            elif arguments:
                raise UsageError(f"--model.{option} {name} takes no --model.{option}_args.")
        if len(found) > 1:
            raise UsageError("Give --model.embedding_loss or --model.link_decoder, not both.")
        for method in found:
            # Wrong arguments are refused before any data is read.
            method.task(GraphSpec(_OPTIONS[method.option][0], 0, 0))
        return found[0] if found else None

    def task(self, spec: GraphSpec) -> Task:
        (task, known), flag = _OPTIONS[self.option], f"--model.{self.option}"
        if spec.task != task:
            raise UsageError(f"{flag} {self.name} needs --data.task {task}, not {spec.task}.")
        cls = known[self.name]
        assert cls is not None
        takes = dict(list(inspect.signature(cls).parameters.items())[1:])
        try:
            for name, value in self.arguments.items():
                if name not in takes:
                    raise UsageError(f"{self.name} takes {', '.join(takes) or 'none'}, not {name}.")
                if type(value) not in (int, takes[name].annotation):
                    kind = "whole number" if takes[name].annotation is int else "number"
                    raise UsageError(f"{name} must be a {kind}, not {value!r}.")
            return cls(spec, **self.arguments)
        except UsageError as error:
            raise UsageError(f"In {flag}_args, {error}") from None


def task_for(spec: GraphSpec, method: Method | None) -> Task:
    return TASKS.load(spec.task)(spec) if method is None else method.task(spec)

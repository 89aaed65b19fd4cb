"""Optimisers and schedulers from plain values, so that checkpoints need no pickled class."""

from collections.abc import Callable
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import torch
from torch.optim import Optimizer, lr_scheduler
from torch.optim.adam import adam as torch_adam

from datamodules.errors import UsageError, check_choice
from zoo.ops import adam

_WARM_UP_STEPS = 100
_FUSED = (torch.optim.Adam, torch.optim.AdamW)
_PLAIN_ARGUMENTS = ("lr", "betas", "eps", "weight_decay")
_BAD_ARGUMENTS = (TypeError, ValueError, ArithmeticError)


class Adam(torch.optim.Adam):
    """For the CPU, where torch's checks take longer than a small model's whole update."""

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None

    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        for group in self.param_groups:
            states = [self._state(each) for each in group["params"] if each.grad is not None]
            lr, (beta1, beta2), eps, decay = (group[name] for name in _PLAIN_ARGUMENTS)
            if states and not adam.step(states, lr, beta1, beta2, eps, decay):
                weights, gradients, means, squares, steps = map(list, zip(*states, strict=True))
                options = {"lr": lr, "beta1": beta1, "beta2": beta2, "eps": eps, "fused": True}
                options |= {"weight_decay": decay, "amsgrad": False, "maximize": False}
                with torch.no_grad():
                    torch_adam(weights, gradients, means, squares, [], steps, **options)
        return loss

    def _state(self, weight: Any) -> adam.State:
        if not (state := self.state[weight]):
            state["step"] = weight.new_zeros((), dtype=torch.float32)
            state["exp_avg"], state["exp_avg_sq"] = (torch.zeros_like(weight) for _ in range(2))
        return weight, weight.grad, state["exp_avg"], state["exp_avg_sq"], state["step"]


def _find(flag: str, name: str, home: ModuleType, base: type) -> Any:
    known = {
        key: value
        for key, value in vars(home).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if "." not in name:
        return known[check_choice(flag, name, (key for key in known if key[0] != "_"))]
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"{flag} {name} cannot be imported: {error}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UsageError(f"{flag} {name} is not a torch {base.__name__}.")
    return found


def build_optimizer(
    settings: dict[str, Any], groups: list[dict[str, Any]], may_fuse: bool
) -> Optimizer:
    cls = _find("--model.optimizer", settings["optimizer"], torch.optim, Optimizer)
    arguments = {"lr": settings["lr"]}
    if cls not in (torch.optim.LBFGS, torch.optim.Rprop) and settings["weight_decay"] is not None:
        arguments["weight_decay"] = settings["weight_decay"]
    arguments |= settings["optimizer_args"] or {}
    if may_fuse and cls in _FUSED and not arguments.keys() & {"foreach", "differentiable"}:
        on_cpu = all(weight.is_cpu for group in groups for weight in group["params"])
        if cls is torch.optim.Adam and on_cpu and arguments.keys() <= set(_PLAIN_ARGUMENTS):
            cls = Adam
        arguments.setdefault("fused", True)
    if cls is torch.optim.SparseAdam:
        if not all(group.get("sparse") for group in groups):
            raise UsageError("SparseAdam needs sparse gradients, and these are dense. Use Adam.")
        arguments.pop("weight_decay", None)
    try:
        return cls(groups, **arguments)
    except _BAD_ARGUMENTS as error:
        raise UsageError(f"The optimiser {cls.__name__} cannot be set up: {error}") from error


def warm_up(optimizer: Optimizer, steps_done: Callable[[], int]) -> None:
    """Let the first steps grow evenly to their full size, unseen by any scheduler."""
    rates: list[float] = []

    def lower(*_: Any) -> None:
        rates[:] = [group["lr"] for group in optimizer.param_groups]
        for group in optimizer.param_groups:
            group["lr"] = group["lr"] * min(1, (steps_done() + 1) / _WARM_UP_STEPS)

    def restore(*_: Any) -> None:
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    optimizer.register_step_pre_hook(lower)
    optimizer.register_step_post_hook(restore)


def build_scheduler(
    settings: dict[str, Any], optimizer: Optimizer, monitor: str, mode: str
) -> dict[str, Any]:
    """Lightning's scheduler configuration. `interval` and `monitor` are Lightning's to read."""
    name = settings["lr_scheduler"]
    cls = _find("--model.lr_scheduler", name, lr_scheduler, lr_scheduler.LRScheduler)
    arguments = dict(settings["lr_scheduler_args"] or {})
    interval = arguments.pop("interval", "epoch")
    config = {
        "interval": check_choice("The scheduler's interval", interval, ("epoch", "step")),
        "monitor": arguments.pop("monitor", monitor),
    }
    if issubclass(cls, lr_scheduler.ReduceLROnPlateau) and config["monitor"] == monitor:
        arguments.setdefault("mode", mode)
    try:
        return {"scheduler": cls(optimizer, **arguments), **config}
    except _BAD_ARGUMENTS as error:
        raise UsageError(f"The scheduler {cls.__name__} cannot be set up: {error}") from error


def step_scheduler(scheduler: Any, metric: Any) -> None:
    """torch's schedulers meet most bad arguments only here."""
    try:
        scheduler.step(*(() if metric is None else (metric,)))
    except _BAD_ARGUMENTS as error:
        raise UsageError(
            f"Check the arguments of the scheduler {type(scheduler).__name__}: {error}"
        ) from error

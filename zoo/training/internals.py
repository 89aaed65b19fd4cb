"""Every use of a private part of Lightning or jsonargparse, so that an upgrade has one place to
mend. tests/runs/test_internals.py fails when one of them changes."""

import sys
from contextlib import nullcontext
from functools import cache, lru_cache
from pathlib import Path
from subprocess import Popen
from types import MethodType
from typing import Any

from lightning.pytorch import LightningModule, Trainer, loops
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher
from lightning.pytorch.trainer.states import RunningStage
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature


class QuickHooks(LightningModule):
    """Lightning notes each hook's name here, and torch would check whether that is a weight."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)


def lighten_hooks(trainer: Any) -> None:
    """Spare the work around Lightning's hooks, which costs as much as a small graph's step.

    It would start a generator for each hook although nothing is profiled, read the same
    methods' signatures in every step, and compare its stages as text a hundred times an epoch.
    """
    if type(trainer.profiler) is PassThroughProfiler:
        vars(trainer.profiler)["profile"] = nullcontext
    for module in (loops.training_epoch_loop, loops.evaluation_loop, loops.utilities):
        vars(module)["is_param_in_hook_signature"] = _has_parameter
    RunningStage.__eq__ = _is_stage  # type: ignore[method-assign]
    loop = trainer.fit_loop.epoch_loop.val_loop
    loop._verify_dataloader_idx_requirement = cache(loop._verify_dataloader_idx_requirement)


def _is_stage(self: Any, other: object) -> bool:
    return self is other if type(other) is RunningStage else super(RunningStage, self).__eq__(other)


_function_has_parameter = lru_cache(is_param_in_hook_signature)


def _has_parameter(hook: Any, *args: Any, **kwargs: Any) -> bool:
    if type(hook) is MethodType:  # Its function answers alike, and keeps no model alive.
        return _function_has_parameter(hook.__func__, *args, **kwargs)
    return is_param_in_hook_signature(hook, *args, **kwargs)


def trainer_of(module: LightningModule) -> Any:
    """The module's Trainer, or `None` where `module.trainer` would raise."""
    return module._trainer


def keep_hyperparameters(module: Any) -> None:
    """What `save_hyperparameters` does, less its search of the call stack."""
    module._hparams_initial, module._log_hyperparams = module.hparams, True


def send_to_loggers(trainer: Trainer, metrics: dict[str, Any]) -> None:
    trainer._logger_connector.log_metrics(metrics)


def drop_anonymous_option(wandb_logger: Any) -> None:
    """Lightning always passes this retired option, and the client warns about it."""
    wandb_logger._wandb_init.pop("anonymous", None)


def leave_signals_alone(trainer: Trainer) -> None:
    """Lightning's SIGTERM handler runs a collective inside the handler, and exits with status 0."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def print_profile(trainer: Any) -> None:
    """A profiler without a file logs its table among Lightning's banners, which a run hides."""
    trainer.profiler._rank_zero_info = rank_zero_only(print)


def settle(trainer: Trainer, folder: Path, max_epochs: int) -> None:
    """Set what is known only once the Trainer's processes have read the data."""
    trainer._default_root_dir = str(folder)  # type: ignore[attr-defined]
    trainer.fit_loop.max_epochs = max_epochs


def steps_done(trainer: Trainer) -> int:
    return trainer.fit_loop.epoch_loop.batch_progress.current.completed


def loop_state(trainer: Trainer) -> tuple[int, dict[str, Any]]:
    """The last finished epoch, and a checkpoint's `loops` as of that epoch's end."""
    loop = _at_boundary(trainer.fit_loop.state_dict())
    return loop["epoch_progress"]["current"]["processed"] - 1, {"fit_loop": loop}


def restore_loops(trainer: Trainer, loops: dict[str, Any]) -> None:
    """Lightning's own resuming guesses where in an epoch it stopped, and skips scheduler steps."""
    fit_loop = trainer.fit_loop
    fit_loop.load_state_dict(_at_boundary(loops["fit_loop"]))
    for loop in (fit_loop, fit_loop.epoch_loop, fit_loop.epoch_loop.val_loop):
        loop.restarting = False
        loop.on_iteration_done()


def _at_boundary(loop: dict[str, Any]) -> dict[str, Any]:
    for counters in loop["epoch_progress"].values():
        counters.update(dict.fromkeys(counters, counters["processed"]))
    return loop


def launches_scripts(launcher: object) -> bool:
    return isinstance(launcher, _SubprocessScriptLauncher)


def start_children(launcher: Any) -> list[Popen]:
    """`launch` would add a thread that kills this process when a child fails, even mid-save."""
    main, argv = sys.modules["__main__"], sys.argv
    spec = getattr(main, "__spec__", None)
    # `zoo.exe` on Windows is a zip archive that Python runs. Lightning would start
    # `python -m __main__`, and without a spec `python zoo`, as the script drops the `.exe`.
    if spec is not None and spec.name == "__main__":
        main.__spec__, sys.argv = None, [str(Path(spec.origin).parent), *argv[1:]]
    try:
        launcher._call_children_scripts()
    finally:
        main.__spec__, sys.argv = spec, argv
    return launcher.procs


def choose_backend(strategy: Any, backend: str) -> None:
    strategy._process_group_backend = backend


def parser_actions(parser: Any) -> dict[str, Any]:
    return {action.dest: action for action in parser._actions}


def type_hint(action: Any) -> Any:
    return getattr(action, "_typehint", str)

"""All that a run needs to go on from the boundary between two epochs.

A snapshot has the layout of a Lightning checkpoint, and is cheap enough to take in most epochs.
"""

import copy
import random
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer

from zoo.training import internals

Snapshot = dict[str, Any]


def take(trainer: Any) -> Snapshot | None:
    """All processes must call this, and the first one gets the snapshot."""
    states: list[Any] = [_random_state(trainer.strategy.root_device)]
    if trainer.world_size > 1:
        mine, states = states[0], [None] * trainer.world_size
        torch.distributed.all_gather_object(states, mine)
    if not trainer.is_global_zero:
        return None
    precision = trainer.precision_plugin
    callbacks = {callback.state_key: callback.state_dict() for callback in trainer.callbacks}
    live = {
        "state_dict": trainer.lightning_module.state_dict(),
        "optimizer_states": [optimizer.state_dict() for optimizer in trainer.optimizers],
        "lr_schedulers": [config.scheduler.state_dict() for config in trainer.lr_scheduler_configs],
        "callbacks": {key: state for key, state in callbacks.items() if state},
        type(precision).__qualname__: precision.state_dict(),
    }
    epoch, loops = internals.loop_state(trainer)
    return _copy(live) | {
        "epoch": epoch,
        "global_step": trainer.global_step,
        "loops": loops,
        "random_states": states,
    }


def restore(trainer: Any, snapshot: Snapshot, same_optimizer: bool, same_rates: bool) -> None:
    """Restore all but the weights and the random state. Changed settings beat the saved ones."""
    saved_optimizers = snapshot["optimizer_states"] if same_optimizer else []
    for optimizer, saved in zip(trainer.optimizers, saved_optimizers, strict=False):
        groups = optimizer.state_dict()["param_groups"]
        if same_rates:
            # Whether a fused kernel is used follows the device and the clipping.
            pairs = zip(groups, saved["param_groups"], strict=True)
            groups = [old | {k: new[k] for k in new.keys() & {"fused"}} for new, old in pairs]
        optimizer.load_state_dict({"state": _copy(saved["state"]), "param_groups": groups})
    if same_rates:
        for config, state in zip(
            trainer.lr_scheduler_configs, snapshot["lr_schedulers"], strict=True
        ):
            config.scheduler.load_state_dict(_copy(state))
    for callback in trainer.callbacks:
        if state := snapshot.get("callbacks", {}).get(callback.state_key):
            callback.load_state_dict(_copy(state))
    if state := snapshot.get(type(trainer.precision_plugin).__qualname__):
        trainer.precision_plugin.load_state_dict(state)
    internals.restore_loops(trainer, _copy(snapshot["loops"]))


def restore_random_state(trainer: Trainer, snapshot: Snapshot) -> None:
    """A job of another size reuses the saved states in turn."""
    if not (states := snapshot.get("random_states")):
        return
    state, device = states[trainer.global_rank % len(states)], trainer.strategy.root_device
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)
    version, words, gauss = state["python"]
    random.setstate((version, tuple(np.asarray(words).tolist()), gauss))
    name, keys, *rest = state["numpy"]
    np.random.set_state((name, keys.numpy().astype(np.uint32), *rest))


def _random_state(device: torch.device) -> Snapshot:
    name, keys, *rest = np.random.get_state()
    version, words, gauss = random.getstate()
    state = {
        "cpu": torch.get_rng_state(),
        "python": (version, torch.from_numpy(np.array(words, np.int64)), gauss),
        "numpy": (name, torch.from_numpy(np.asarray(keys, np.int64)), *rest),
    }
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def _copy(value: Any) -> Any:
    """A deep copy with its tensors on the CPU, several times faster than `copy.deepcopy`."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        copied = copy.copy(value)
        for key, item in value.items():
            copied[key] = _copy(item)
        return copied
    if type(value) in (list, tuple):
        return type(value)(_copy(item) for item in value)
    return value

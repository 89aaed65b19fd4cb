"""What `--init_from` takes from a checkpoint: one model, and the settings that go with it."""

from collections.abc import Mapping
from typing import Any, cast

from datamodules.core.wants import BUILT_IN, Wants
from zoo.config.flags import Flag
from zoo.config.settings import TABLE, Settings, settings_of
from zoo.models.blend import main_member
from zoo.registry import OWN
from zoo.storage.records import Checkpoint

#: The user's answers about the earlier data say nothing of the new.
_ANSWERS = {"accept_drift", "all_new", "at"}
_OF_THE_TARGET = {"task", "log_target", "positive", "class_weights"}
_OF_THE_TARGET |= {"pairs", "p", "q", "negatives", "rank_against", "repeats", "hide_links"}
_OF_THE_TASK = _OF_THE_TARGET | {"split", "val_size", "test_size"}


def one_model(checkpoint: Checkpoint, seed: int = 0) -> Checkpoint:
    """Of a blend its main member, and of an ensemble the one whose turn this seed is."""
    single: dict[str, Any] = dict(checkpoint)
    if members := checkpoint.get("members"):
        index = seed % len(members)
    elif checkpoint["providers"]["model"] == {"class_path": "Blend", "provider": OWN}:
        blended = checkpoint["hyper_parameters"]["members"]
        member = blended[index := main_member(blended)]
        model = {"class_path": member["model"], "provider": OWN}
        single["hyper_parameters"] = member["settings"]
        single["providers"] = checkpoint["providers"] | {"model": model}
        single["config"] = single.get("config", {}) | {"model": {"init_args": {}}}
    else:
        return checkpoint
    prefix = f"encoder.members.{index}."
    single["state_dict"] = {
        name.replace(prefix, "encoder.", 1): value
        for name, value in checkpoint["state_dict"].items()
        if name.startswith(prefix)
    }
    return cast(Checkpoint, single)


def settings_from(
    checkpoint: Checkpoint, flags: list[Flag], asked: Settings, safe: bool
) -> Settings:
    """Its model under `flags`, with its data's settings unless they name a data set.

    Args:
        asked: What the flags say by themselves.
    """
    stored: Mapping[str, Any] = checkpoint.get("config", {})
    names_data = "data" in asked.classes and all(f.key != f"data.{TABLE}" for f in flags)
    single = one_model(checkpoint)
    groups = {"model", "ensemble"} | (set() if names_data else {"data"})
    config = {key: value for key, value in single.get("config", {}).items() if key in groups}
    settings = settings_of(
        cast(Checkpoint, {**single, "config": config} if config else single), flags, safe
    )
    before, dropped = stored.get("data", {}).get("init_args", {}), set(_ANSWERS)
    # A split of links says nothing of how to split a target's rows.
    of_links = BUILT_IN.get(checkpoint["graph_spec"]["task"], Wants()).links
    dependents = {"target": _OF_THE_TASK if of_links else _OF_THE_TARGET, "task": _OF_THE_TASK}
    for name, dependent in dependents.items():
        if asked.values.get(f"data.{name}") not in (None, before.get(name)):
            dropped |= dependent
    settings.values = {
        key: value
        for key, value in settings.values.items()
        if key in asked.values
        or (key.partition(".")[0] in groups and key.removeprefix("data.") not in dropped)
    }
    return settings

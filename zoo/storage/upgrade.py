"""Turns a stored record of any format into today's. No other module knows of earlier releases.

Releases 0.1.0 and 0.2.0 both wrote format 1, so a step of that format must suit both.
"""

import copy
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar, cast

from datamodules.errors import UsageError, check_version
from zoo.registry import DATA, MODELS, OWN
from zoo.storage import records
from zoo.storage.records import FORMAT_VERSION, Arguments, FlagValues

R = TypeVar("R")
#: A record on its way, which no type describes yet.
Raw = dict[str, Any]

#: Each new flag, with the value that does what the zoo did without it, under the format that was
#: current when it came. What an unset (`null`) setting turns into may only change behind one.
ADDED_FLAGS: dict[int, FlagValues] = {
    1: {
        "monitor": None,
        "calibrate": False,
        "coverage": None,
        "data.positive": None,
        "data.edge_target": None,
        "data.adapt": False,
        "data.node_header": None,
        "data.text": None,
        "data.bipartite": False,
        "data.destination_nodes": None,
        "data.time_column": None,
        "data.edge_features": None,
        "data.folds": 10,
        "data.graph_column": None,
        "data.graphs": None,
        "data.rank_against": "all",
        "data.group_repeats": False,
        "model.degree_features": False,
        "model.readout": "sum",
        "model.readout_args": None,
        "model.virtual_node": False,
        "model.walk_encoding": 0,
        "model.embedding_loss": "pairs",
        "model.embedding_loss_args": None,
        "model.link_decoder": "dot",
        "model.link_decoder_args": None,
    },
    2: {
        "ensemble": 1,
        "init_from": None,
        "freeze": False,
        "data.detailed_atoms": False,
        "model.fingerprints": False,
        "data.accept_drift": False,
        "data.windows": False,
        "model.random_splits": False,
        "data.for_each": None,
        "data.within": None,
        "data.every": None,
        "data.active": None,
        "data.val_from": None,
        "data.test_from": None,
        "data.at": None,
        "data.all_new": False,
        "data.allow_unused": True,
        "data.repeats": False,
        "model.activity": False,
        "data.hide_links": False,
        "data.ignore_relations": None,
        "data.relation_column": None,
    },
}
#: Each flag whose default has changed, with the default that it had, likewise by format.
FORMER_DEFAULTS: dict[int, FlagValues] = {
    2: {
        "data.encoding": "utf-8",
        "data.decimal": ".",
        "data.bipartite": False,
        "model.node_dropout": 0.0,
    },
}

# Release 0.1.0 lacked these names, so there they were a plug-in's. 0.2.0 records their provider.
_LATER_NAMES = {
    "model": "GATv2 GIN LightGCN GRAND Constant LabelPropagation Trees Blend PyG Module",
    "data": "Minesweeper Tolokers Database Molecules",
}
# The modules that once held built-in data sets.
_MOVED = re.compile(
    r"datamodules\.(planetoid|wikipedia|synthetic|karate|(datasets\.)?pyg"
    r"|tables(\.database|\.molecules)?(\.module)?)[.:](?P<name>\w+)"
)


def upgrade(kind: type[R], stored: object, origin: object) -> R:
    """`stored` as a checked record of today's format. It is left as it was.

    Args:
        kind: Its type in `zoo.storage.records`.
        origin: What an error calls it, such as its path.
    """
    if not isinstance(stored, Mapping):
        raise _damaged(origin, "it holds no mapping")
    check_version(stored, origin, FORMAT_VERSION)
    record = dict(stored)
    try:
        if record.get("format_version", FORMAT_VERSION) < 2:
            _from_format_1(record, _STEPS_OF_1.get(kind))
        if step := _STEPS_OF_ALL.get(kind):
            step(record)
    except KeyError as error:
        raise _damaged(origin, f"{error.args[0]} is missing") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise _damaged(origin, f"a part has the wrong form ({error})") from error
    _validate(kind, record, origin)
    return cast(R, record)


def assumed(record: Mapping[str, Any]) -> FlagValues:
    """What an upgraded record means by a flag that it lacks, where its classes have that flag.

    A file without a `format_version` is a user's own, and means today's defaults.
    """
    written = record.get("upgraded_from", record.get("format_version"))
    values: FlagValues = {}
    for version in range(FORMAT_VERSION, written - 1, -1) if written is not None else ():
        values |= FORMER_DEFAULTS.get(version, {}) | ADDED_FLAGS.get(version, {})
    return values


def assumed_arguments(record: Mapping[str, Any], group: str) -> Arguments:
    """Those of the `assumed` values that go to the constructor of the `model` or the `data`."""
    parts = ((flag.partition("."), value) for flag, value in assumed(record).items())
    return {name: value for (head, _, name), value in parts if head == group}


def completed(cls: type, arguments: Arguments, record: Mapping[str, Any]) -> Arguments:
    """A stored model's `arguments`, with the `assumed` ones that its class takes."""
    values = assumed_arguments(record, "model")
    if values.keys() <= arguments.keys():
        return arguments
    # Only an instance knows which arguments a subclass passes on, and which it sets itself.
    taken = cls(**arguments).constructor_arguments
    return {name: value for name, value in values.items() if name in taken} | arguments


def first_spelling(identity: records.Identity) -> Raw:
    """The settings as the earliest release that could make them spelt them, for lasting digests."""
    spelt: Raw = copy.deepcopy({**identity, "format_version": 1})
    for flags in ADDED_FLAGS.values():
        for flag, value in flags.items():
            group, _, name = flag.rpartition(".")
            section = spelt[group].get("init_args", {}) if group else spelt
            if section.get(name) == value:
                section.pop(name, None)
    return spelt


# From format 1. A step changes the record's own keys, and copies whatever lies deeper.


def _from_format_1(record: Raw, step: Callable[[Raw], None] | None = None) -> Raw:
    record |= {"format_version": 2, "upgraded_from": 1}
    if step is not None:
        step(record)
    return record


def _config_1(config: Raw) -> None:
    for kind, names in _LATER_NAMES.items():
        name = (
            section.get("class_path") if isinstance(section := config.get(kind), dict) else section
        )
        if str(name).lower() in names.lower().split():
            config["providers"] = {name: ""} | config.get("providers", {})


def _checkpoint_1(checkpoint: Raw) -> None:
    if "config" in checkpoint:
        checkpoint["config"] = _from_format_1(dict(checkpoint["config"]))
    if "run" in checkpoint:
        checkpoint["run"] = {"resumed": False, "evaluation_digest": None} | checkpoint["run"]
    checkpoint["graph_spec"] = _spec_1(dict(checkpoint["graph_spec"]))
    if "config" in checkpoint and checkpoint["graph_spec"]["shape"] != "network":
        # These were ignored there, and are now refused.
        idle = ("walk_length", "walks_per_node", "window", "hops", "negatives")
        data = checkpoint["config"]["data"]
        kept = {name: value for name, value in data["init_args"].items() if name not in idle}
        checkpoint["config"]["data"] = data | {"init_args": kept}


def _spec_1(spec: Raw) -> Raw:
    origin = {key: spec.pop(key, "") for key in ("fingerprint", "split_key")}
    shape = (
        "relational" if spec.get("schema") else "collection" if spec.get("packed") else "network"
    )
    summaries = spec.get("summaries") or _implied_summaries(spec)
    return spec | {"shape": shape, "origin": origin, "summaries": summaries}


def _implied_summaries(spec: Raw) -> Raw:
    """Release 0.1.0 stored no summaries of its inputs, but what it fitted tells of them."""
    from datamodules.core import drift

    found: Raw = {}
    plans = spec.get("preprocessing", {}).get("features")
    # A plug-in's reader may store anything under that name.
    plans = plans if isinstance(plans, dict) and "omitted" in plans else {}
    for plan in plans.get("columns", ()):
        summary: Raw = {"unseen": 0.5 * (len(plan.get("categories", ())) > 20)}
        summary |= {} if plan.get("gaps") else {"missing": 0.0}
        if plan.get("std"):
            dates = plan["kind"] == "date"
            summary |= drift.estimated(plan["mean"], plan["std"], plan["fill"], dates)
        found[drift.column_name(plan["name"])] = summary
    if plans.get("vocabulary"):
        found[drift.TOKENS] = {"unseen": 0.5}
    if means := spec.get("scaling", {}).get("mean"):
        for index, moments in enumerate(zip(means, spec["scaling"]["std"], strict=True)):
            found[drift.feature_name(index)] = drift.estimated(*moments)
    target = spec.get("target_mean", 0), spec.get("target_std", 1)
    if not spec.get("log_target") and target != (0, 1):
        found[drift.TARGET] = drift.estimated(*target)
    return found


def _result_1(result: Raw) -> None:
    lacking = {"method": result["model"], "evaluation_digest": None, "resumed": False}
    result |= lacking | {"scored": {}, "warnings": []} | result


def _diagnostics_1(diagnostics: Raw) -> None:
    diagnostics.setdefault("constant", {})


def _benchmark_1(plan: Raw) -> None:
    entries = {name: _from_format_1(dict(entry)) for name, entry in plan["entries"].items()}
    # Release 0.1.0 recorded only the command's flags, as they were typed.
    typed = (flag[2:].partition("=")[0] for flag in plan["flags"] if flag.startswith("--"))
    given = [flag.replace(".init_args.", ".") for flag in typed]
    lacking = {"given": dict.fromkeys(entries, given), "objects": dict.fromkeys(entries)}
    plan |= lacking | {"metric": None} | plan | {"entries": entries}


def _study_1(study: Raw) -> None:
    study |= {"given": [], "objects": None} | study
    study["settings"] = _from_format_1(dict(study["settings"]))


_STEPS_OF_1: dict[type, Callable[[Raw], None]] = {
    records.ConfigFile: _config_1,
    records.Checkpoint: _checkpoint_1,
    records.Result: _result_1,
    records.Diagnostics: _diagnostics_1,
    records.BenchPlan: _benchmark_1,
    records.Study: _study_1,
}


# Of every format, since modules move and flags are added while the format stays.


def _class_path(path: Any) -> Any:
    moved = _MOVED.fullmatch(path) if isinstance(path, str) else None
    homes = {entry.name: entry.target for entry in DATA.built_in}
    return homes.get(moved["name"], path) if moved else path


def _with_class_path(section: Any) -> Any:
    if isinstance(section, dict) and "class_path" in section:
        return section | {"class_path": _class_path(section["class_path"])}
    return _class_path(section)


def _with_members(arguments: Any, record: Raw) -> Any:
    """A blend holds its members' arguments, and they are built-in models."""
    if not (isinstance(arguments, dict) and arguments.get("members")):
        return arguments
    values, members = assumed_arguments(record, "model"), []
    for member in arguments["members"]:
        settings = member["settings"]
        # Nothing from the file reaches a constructor before `--safe` has seen it. A wrapper of
        # foreign code needs an argument, and is never a member that `zoo auto` chose.
        if member["model"] in {entry.name for entry in MODELS.built_in} - {"PyG", "Module"}:
            taken = MODELS.load(MODELS.own_name(member["model"]))().constructor_arguments
            settings = {name: value for name, value in values.items() if name in taken} | settings
        members.append(member | {"settings": settings})
    return arguments | {"members": members}


def _config(config: Raw) -> Raw:
    for key in config.keys() & {"data", "data.class_path"}:
        config[key] = _with_class_path(config[key])
    if config.get("providers", {}).get("Blend") == OWN and "init_args" in config["model"]:
        model = config["model"]
        config["model"] = model | {"init_args": _with_members(model["init_args"], config)}
    return config


def _checkpoint(checkpoint: Raw) -> None:
    providers = checkpoint["providers"]
    checkpoint["providers"] = {kind: _with_class_path(each) for kind, each in providers.items()}
    if "config" in checkpoint:
        checkpoint["config"] = _config(dict(checkpoint["config"]))
    if providers["model"] == {"class_path": "Blend", "provider": OWN}:
        checkpoint["hyper_parameters"] = _with_members(checkpoint["hyper_parameters"], checkpoint)


def _benchmark(plan: Raw) -> None:
    plan["entries"] = {name: _config(dict(entry)) for name, entry in plan["entries"].items()}


def _study(study: Raw) -> None:
    study["settings"] = _config(dict(study["settings"]))


_STEPS_OF_ALL: dict[type, Callable[[Raw], object]] = {
    records.ConfigFile: _config,
    records.StoredConfig: _config,
    records.Checkpoint: _checkpoint,
    records.BenchPlan: _benchmark,
    records.Study: _study,
}


# Checking


def _validate(kind: type, record: Raw, origin: object) -> None:
    from pydantic import ValidationError

    try:
        _adapter(kind).validate_python(record, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        place = repr(".".join(map(str, first["loc"])))[1:-1][:100]
        fault = "is missing" if first["type"] == "missing" else f"is wrong ({first['msg']})"
        raise _damaged(origin, f"{place} {fault}") from error


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _damaged(origin: object, cause: str) -> UsageError:
    return UsageError(f"Cannot read {origin}, which is damaged: {cause}.")

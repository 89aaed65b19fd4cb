"""A run's configuration: resolved and checked once, and from then on only read."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, cast

import yaml
from jsonargparse import Namespace
from torch import nn

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError, check_range
from datamodules.storage.addresses import absolute
from zoo.config.flags import Flag, split, take_safe, take_value
from zoo.config.lightning_cli import RunOptions, cli_for
from zoo.config.objects import storable
from zoo.config.settings import CLASSES, Settings, by_flag, settings_of
from zoo.config.starting import settings_from
from zoo.config.stored_code import suspects
from zoo.module import GraphModule
from zoo.registry import find_task
from zoo.storage import checkpoint as checkpoints
from zoo.storage.arguments import described
from zoo.storage.client_paths import as_on_client
from zoo.storage.folders import START, STUDY
from zoo.storage.named_code import admit
from zoo.storage.records import FORMAT_VERSION, Arguments, Checkpoint, FlagValues, StoredConfig

MAX_MEMBERS = 100
_ALWAYS_SHOWN = ("accelerator", "devices", "precision", "max_epochs")
_SHOWN_IF_SET = ("refit", "ensemble", "init_from", "freeze")


@dataclass(frozen=True)
class Component:
    """The model or the data set: its registered name or class path, and its arguments."""

    name: str
    cls: Any
    arguments: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Config(RunOptions):
    """Every setting as a plain value. `None` leaves one to the model, the data or the task."""

    model: Component
    data: Component
    #: Lightning's other defaults would tie a stored config to one version of it.
    trainer: Mapping[str, Any]
    ckpt_path: Path | None
    #: What flags and files asked for, by flag name, as opposed to the defaults.
    given: Mapping[str, Any] = field(compare=False, repr=False)
    #: The model or the data module, where Python gave an instance.
    instances: Mapping[str, Any] = field(compare=False, repr=False)
    #: The config files that were read.
    sources: tuple[Path, ...] = field(compare=False, repr=False)
    safe: bool = field(compare=False, repr=False)
    _parsed: Namespace = field(compare=False, repr=False)

    @classmethod
    def of(cls, settings: Settings) -> "Config":
        classes = {kind: settings.chosen(kind) for kind in CLASSES}
        cli, parsed = settings.cli, settings.parse()
        plain = cli.plain(parsed)
        for key, value in settings.objects.items():
            group, _, name = key.partition(".")
            plain.setdefault(group, {})[name] = storable(value)
        for kind, chosen in classes.items():
            arguments = MappingProxyType(plain.get(kind, {}))
            plain[kind] = Component(CLASSES[kind].entry_of(chosen).name, chosen, arguments)
        trainer, defaults = plain.pop("trainer"), cli.arguments("trainer")
        flagged = {key.split(".")[1].removesuffix("+") for key, _ in settings.trainer_flags}
        given = settings.values | {f"trainer.{name}": trainer[name] for name in flagged}
        shown = {k: v for k, v in trainer.items() if k in _ALWAYS_SHOWN or v != defaults[k].default}
        path = given.get("ckpt_path")
        config = cls(
            **plain,
            trainer=MappingProxyType(shown),
            ckpt_path=checkpoints.locate(str(path), "last") if path else None,
            given=MappingProxyType(given),
            instances=MappingProxyType(dict(settings.instances)),
            sources=tuple(settings.sources),
            safe=settings.safe,
            _parsed=parsed,
        )
        check_range("--ensemble", config.ensemble, at_least=1, at_most=MAX_MEMBERS)
        for kind in CLASSES:
            config.build(kind, in_place=True)  # Constructors check the ranges.
        return config

    @property
    def method(self) -> str:
        """What tables call the model: two layers under `PyG` are two methods."""
        return self.model.cls.method_name(self.model.name, dict(self.model.arguments))

    @property
    def has_net_instance(self) -> bool:
        """Whether it wraps a module that exists already, whose weights no seed draws."""
        net = self.given.get("model.net")
        return isinstance(net, nn.Module) or "@" in str(net)

    @property
    def folder_stem(self) -> Path:
        """What the path of a new run folder begins with."""
        names = (part.name.rpartition(".")[2] for part in (self.model, self.data))
        return Path(self.trainer.get("default_root_dir") or "runs", "-".join(names))

    def derive(self, changes: Mapping[str, Any]) -> "Config":
        """As if these flags had come last: `derive({"model": "GAT", "model.lr": 0.1})`."""
        settings = self._settings()
        settings.add(changes)
        return Config.of(settings) if changes else self

    def admit(self, stored: Mapping[str, Any], source: str) -> None:
        """Call this before values that a folder holds, by flag name, go to `derive`."""
        classes = [(f"--{kind}", stored[kind]) for kind in CLASSES if kind in stored]
        named = suspects(stored, cli_for(self.model.cls, self.data.cls))
        admit([*classes, *named], self.safe, source)

    def default(self, flag: str) -> Any:
        """The value of a flag that is left out, or `None` if there is no such flag."""
        return getattr(cli_for(self.model.cls, self.data.cls).actions.get(flag), "default", None)

    def objects(self, group: str) -> Arguments:
        """The arguments of the `model`, `data` or `trainer` that Python gave as objects."""
        return {
            key.partition(".")[2]: value
            for key, value in self._settings().objects.items()
            if key.partition(".")[0] == group
        }

    def build(self, group: str, in_place: bool = False) -> Any:
        """A `model` or `data` module, or the arguments of the `trainer`.

        Training changes a caller's own model and callbacks, so these are copied unless `in_place`.
        """
        own = (lambda value: value) if in_place or group == "data" else copy.deepcopy
        if group in self.instances:
            made = own(self.instances[group])
        else:
            cli = cli_for(self.model.cls, self.data.cls)
            made = cli.instantiate(self._parsed, group, **own(self.objects(group)))
        return made.use_tasks(find_task) if group == "data" else made

    def as_run(self, model: GraphModule, datamodule: GraphDataModule) -> StoredConfig:
        """As stored, with what the model and the data chose for themselves, to repeat anywhere."""
        settled = described(model.constructor_arguments, self.model.arguments)
        ours = {name: settled.get(name, old) for name, old in self.model.arguments.items()}
        theirs = dict(self.data.arguments)
        for name in theirs:
            value = getattr(datamodule, name, theirs[name])
            if name in datamodule.path_arguments and isinstance(value, str | Path):
                value = absolute(value)
            theirs[name] = value if _is_plain(value) else theirs[name]
        epochs = self.trainer["max_epochs"]
        if epochs is None:
            epochs = -1 if "max_steps" in self.trainer else model.run_default("max_epochs")
        return replace(
            self,
            model=replace(self.model, arguments=MappingProxyType(ours)),
            data=replace(self.data, arguments=MappingProxyType(theirs)),
            trainer=MappingProxyType({**self.trainer, "max_epochs": epochs}),
            patience=model.run_default("patience") if self.patience is None else self.patience,
            monitor=model.task.monitor,
            run_dir=None,
            ckpt_path=None,
        ).stored()

    def stored(self) -> StoredConfig:
        """A copy, laid out as in config.yaml."""
        content = {option.name: getattr(self, option.name) for option in fields(RunOptions)}
        for name in _SHOWN_IF_SET:
            if content[name] == getattr(RunOptions, name):
                del content[name]
        for kind, part in (("model", self.model), ("data", self.data)):
            entry = CLASSES[kind].entry_of(part.cls)
            content[kind] = {"class_path": entry.name, "init_args": dict(part.arguments)}
            if entry.name != entry.target:
                content.setdefault("providers", {})[entry.name] = entry.provider
        content["trainer"] = dict(self.trainer)
        content |= {"ckpt_path": str(self.ckpt_path)} if self.ckpt_path else {}
        content = as_on_client({"format_version": FORMAT_VERSION} | content)
        return cast(StoredConfig, copy.deepcopy(content))

    def _settings(self) -> Settings:
        classes = {"model": self.model.cls, "data": self.data.cls}
        instances, sources = dict(self.instances), list(self.sources)
        return Settings(classes, dict(self.given), [], instances, sources, self.safe)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._settings()
        if "data" in settings.instances:
            # Without the Trainer of any run that has used it.
            data = settings.instances["data"] = copy.copy(settings.instances["data"])
            vars(data).update(_latest_view=None, trainer=None)
        return Config.of, (settings,)


def resolve(args: Sequence[str | Flag]) -> Config:
    """The checked, complete configuration that `zoo fit` would run with these flags."""
    flags, settings = split(args), Settings()
    path, safe = take_value(flags, "ckpt_path"), take_safe(flags)
    if path is None:
        settings.add_flags(flags)
        path = settings.values.get("ckpt_path")
    if any(flag.key == "init_from" for flag in flags) and (path or settings.values.get("refit")):
        raise UsageError("--init_from starts a new run. Leave --ckpt_path and --refit out.")
    if path is None and (run := settings.values.get("refit")):
        return _refit(Path(run).expanduser(), flags, safe)
    if path is None and (run := settings.values.get("init_from")):
        # A fine-tuned run's config.yaml has a copy of that model beside it.
        places = [Path(run).expanduser(), *(each.with_name(START) for each in settings.sources)]
        typed = any(flag.key == "init_from" for flag in flags)
        run = next((each for each in places if typed or each.exists()), places[0]).absolute()
        earlier = checkpoints.read(checkpoints.locate(run))
        settings = settings_from(earlier, flags, settings, safe)
        settings.values["init_from"] = str(run)
    if path is not None:
        if any(flag.key == "refit" for flag in flags):
            raise UsageError("--refit starts a new run, and --ckpt_path resumes one. Give one.")
        checkpoint = checkpoints.read(file := checkpoints.locate(str(path), "last"))
        settings = settings_of(checkpoint, flags, safe)
        settings.values |= {"ckpt_path": path} | _own_start(checkpoint, file)
    settings.safe = safe
    return Config.of(settings)


def _refit(run: Path, flags: list[Flag], safe: bool) -> Config:
    """That run's settings. Of its model and data, only the files may be others."""
    if (run / STUDY.marker).exists():
        raise UsageError(
            f"A study keeps no trained model. Run `zoo fit --config {run / 'best.yaml'}`, and "
            "refit that run."
        )
    chosen = checkpoints.read(checkpoints.locate(run))
    chosen["config"] = cast(
        StoredConfig, {**chosen.get("config", {})} | refit_settings(chosen, run)
    )
    flags = [flag for flag in flags if flag.key != "refit"]
    settings = settings_of(chosen, flags, safe)
    settings.values |= _own_start(chosen, checkpoints.locate(run))
    settings.safe = safe
    config, before = Config.of(settings), {"ensemble": None} | by_flag(chosen["config"])
    now, files = by_flag(config.stored()), [f"data.{n}" for n in config.data.cls.path_arguments]
    for key in sorted({flag.key for flag in flags} & before.keys() - {*files, *settings.objects}):
        if key.partition(".")[0] in (*CLASSES, "ensemble") and now.get(key) != before[key]:
            raise UsageError(
                f"A refit keeps the model and data settings of {run}. Leave --{key} out."
            )
    if "reducelronplateau" in str(now.get("model.lr_scheduler")).lower():
        raise UsageError(
            "ReduceLROnPlateau follows validation, and a refit has none. Fit with another "
            "--lr_scheduler, and refit that run."
        )
    return config


def _own_start(checkpoint: Checkpoint, file: Path) -> FlagValues:
    """A fine-tuned run has a copy of the model that it started from, which may since have gone."""
    own, start = file.absolute().with_name(START), checkpoint.get("start")
    return {"init_from": str(own)} if start and (own.exists() or not start["run"]) else {}


def refit_settings(chosen: Checkpoint, run: Path) -> FlagValues:
    """As many epochs as the checkpoint has had, with nothing to validate on."""
    limits = {"max_epochs": chosen.get("epoch", 0) + 1, "max_steps": -1, "limit_val_batches": 0}
    values: FlagValues = {"refit": str(run.absolute()), "patience": 0, "keep": "last"}
    return values | {f"trainer.{name}": value for name, value in limits.items()}


def build_data(args: list[str]) -> GraphDataModule:
    """The data module that these flags describe."""
    settings = Settings()
    settings.add_flags(split(args))
    settings.chosen("data")
    return settings.cli.instantiate(settings.parse(), "data").use_tasks(find_task)


def dump(stored: StoredConfig) -> str:
    return yaml.safe_dump(stored, sort_keys=False, allow_unicode=True)


def _is_plain(value: Any) -> bool:
    if type(value) is list:
        return all(_is_plain(item) for item in value)
    return value is None or type(value) in (str, int, float, bool)

"""From a checkpoint, recipes, files and flags, each overriding the last, to settings."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace, get_loader

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError, check_range
from datamodules.storage.addresses import concealed
from zoo.config import recipes
from zoo.config.flags import DATABASES, LISTS, Flag, Keyword, canonical, joined, take, value_of
from zoo.config.lightning_cli import ZooCLI, cli_for
from zoo.config.objects import arguments_of, is_object
from zoo.config.stored_code import suspects
from zoo.models.short_forms import resolve_model
from zoo.module import GraphModule
from zoo.registry import DATA, MODELS
from zoo.storage.arguments import is_stand_in, refuse_stand_in, stored_settings
from zoo.storage.named_code import admit, named_code, named_task
from zoo.storage.providers import find_again, stored_model
from zoo.storage.records import Checkpoint, ConfigFile, FlagValues
from zoo.storage.upgrade import assumed, upgrade

CLASSES = {"model": MODELS, "data": DATA}
#: Stands for a bare data frame or path, which is the edges unless the data is one file.
TABLE = "bare_table"
_OWN_FLAGS = ("config", "recipe", "ckpt_path", "safe", "print_config")
_ABOUT_THE_FILE = ("format_version", "upgraded_from", "providers")
# Settings that only make sense with the value that another setting had.
_DEPENDENT = {
    "optimizer": "optimizer_args",
    "lr_scheduler": "lr_scheduler_args",
    "aggregator": "aggregator_args",
    "readout": "readout_args",
    "embedding_loss": "embedding_loss_args",
    "link_decoder": "link_decoder_args",
    "conv": "conv_args",
    "net": "net_args",
}
# Unlike PyYAML's loader, this one reads 1e-3 as a number.
_load_yaml = get_loader("yaml")


@dataclass
class Settings:
    """The chosen classes, and every other value so far by its flag's name."""

    classes: dict[str, type] = field(default_factory=dict)
    values: FlagValues = field(default_factory=dict)
    #: `--trainer` flags, whose nested classes only Lightning's parser can follow.
    trainer_flags: list[Flag] = field(default_factory=list)
    #: A model or a data module that Python gave, for as long as no setting differs from its own.
    instances: dict[str, GraphModule | GraphDataModule] = field(default_factory=dict)
    #: The config files that were read.
    sources: list[Path] = field(default_factory=list)
    #: Whether to refuse the code that a stored record names.
    safe: bool = True

    @property
    def objects(self) -> FlagValues:
        """The values that go round the parser, such as a data frame or a callback."""
        return {
            key: value
            for key, value in self.values.items()
            if key.partition(".")[0] in self.instances or ("." in key and is_object(value))
        }

    @property
    def cli(self) -> ZooCLI:
        classes = {"model": GraphModule, "data": GraphDataModule} | self.classes
        return cli_for(classes["model"], classes["data"])

    def chosen(self, kind: str) -> type:
        if kind not in self.classes:
            noun, listing = CLASSES[kind].noun, "models" if kind == "model" else kind
            raise UsageError(f"Name a {noun} with --{kind}. `zoo list {listing}` shows them.")
        return self.classes[kind]

    def add_config(self, config: Any, origin: object = "The configuration") -> None:
        if not isinstance(config, dict):
            raise UsageError(f"{origin} must hold a mapping, such as `model: GCN`.")
        record = upgrade(ConfigFile, config, origin)
        values, providers = by_flag(record), record.get("providers", {})
        for kind in CLASSES:
            if (name := str(values.get(kind))) in providers:
                values[kind] = find_again(kind, name, providers[name])
        self.add(values)
        meant = {key: value for key, value in assumed(record).items() if key in self.cli.actions}
        self.values = meant | self.values

    def add_flags(self, flags: list[Flag]) -> None:
        flags = list(flags)
        for source in take(flags, "recipe") + take(flags, "config"):
            name = value_of(source)
            path = recipes.path_of(name) if source.key == "recipe" else Path(name)
            self.add_config(self._read(path), path)
        values: FlagValues = {}
        for flag in flags:
            key, value = flag
            if isinstance(flag, Keyword):
                values[key] = value
                continue
            # A flag that stands alone is a switch, and the parser refuses it if it is no bool.
            if value is None and not key.startswith(("model.", "data.", "trainer.")):
                self.cli.check_key(key, _OWN_FLAGS)
                raise UsageError(f"--{key} needs a value.")
            if key.partition(".")[0] == "trainer":
                self.trainer_flags.append(Flag(key, "true" if value is None else value))
            elif key in CLASSES and value and value.endswith((".yaml", ".yml")):
                self.add_config({key: self._read(Path(value))}, value)
            elif key.count(".") > 1:
                values[key] = yaml_value(key, value or "true")
            elif key in LISTS and isinstance(values.get(key), str) and value not in (None, "null"):
                values[key] = joined(values[key], value)
            else:
                values[key] = True if value is None else value
        self.add(values)

    def add(self, values: Mapping[str, Any]) -> None:
        values = {k: concealed(value) if k in DATABASES else value for k, value in values.items()}
        if (table := values.pop(f"data.{TABLE}", None)) is not None:
            if getattr(self.classes.get("data"), "path_arguments", ()) == ("file",):
                values["data.file"] = table
            else:
                values = {"data": "TableGraph", "data.edges": table, "data.nodes": None} | values
        for kind in CLASSES:
            if (name := values.pop(kind, None)) is None:
                continue
            self.instances.pop(kind, None)
            if isinstance(name, GraphModule if kind == "model" else GraphDataModule):
                self._choose(kind, type(name))
                arguments = arguments_of(name, self.cli.arguments(kind))
                self.values |= {f"{kind}.{key}": value for key, value in arguments.items()}
                self.instances[kind] = name
                continue
            cls, implied = resolve_model(name) if kind == "model" else (_data_class(name), {})
            self._choose(kind, cls)
            for key, value in implied.items():
                if values.setdefault(f"model.{key}", value) != value:
                    raise UsageError(f"--model {name} and --model.{key} disagree. Give only one.")
        for key, value in values.items():
            self._outgrow_instance(key, value)
        for name, dependent in _DEPENDENT.items():
            old, new = self.values.get(f"model.{name}"), values.get(f"model.{name}")
            if None not in (old, new) and str(old).lower() != str(new).lower():
                self.values.pop(f"model.{dependent}", None)
        # A mapping comes before its own entries, whatever the order of the flags.
        for key in sorted(values, key=lambda key: key.count(".")):
            head, entry = ".".join(key.split(".")[:2]), ".".join(key.split(".")[2:])
            if entry:
                mapping = self.values.get(head)
                mapping = yaml_value(head, mapping) if isinstance(mapping, str) else mapping
                kept = mapping if isinstance(mapping, dict) else {}
                self.values[head] = kept | {entry: values[key]}
            else:
                self.values[key] = values[key]

    def _read(self, path: Path) -> Any:
        self.sources.append(path.expanduser())
        return read_yaml(path)

    def _outgrow_instance(self, key: str, value: Any) -> None:
        """With another setting than its own, an instance must be made again from its class."""
        kind, old = key.partition(".")[0], self.values.get(key)
        same = key in self.values and (
            old is value or (not is_object([old, value]) and old == value)
        )
        instance = None if same else self.instances.pop(kind, None)
        if isinstance(instance, GraphModule) and instance.spec is not None:
            raise UsageError(
                f"This {type(instance).__name__} has its weights already, so --{key} cannot "
                "change. Give its class or its name."
            )

    def _choose(self, kind: str, cls: type) -> None:
        """Switch to `cls`, and keep those earlier settings that it accepts."""
        previous = self.classes.get(kind)
        before = self.cli.arguments(kind) if previous not in (None, cls) else {}
        self.classes[kind] = cls
        for name in before:
            unknown_split = name == "split" and self.values.get("data.split") not in getattr(
                cls, "splits", ()
            )
            if name not in self.cli.arguments(kind) or name == "name" or unknown_split:
                self.values.pop(f"{kind}.{name}", None)

    def parse(self) -> Namespace:
        cli, nested, objects = self.cli, FlagValues(), self.objects
        replaced = {flag.key for flag in self.trainer_flags}
        for key, value in self.values.items():
            if key != "ckpt_path":
                cli.check_key(key, _OWN_FLAGS)
            if is_stand_in(value) and key in replaced:
                continue
            if key != "ckpt_path" and key not in objects:
                refuse_stand_in(key, value)
                group, _, name = key.rpartition(".")
                (nested.setdefault(group, {}) if group else nested)[name] = copy.deepcopy(value)
        for flag in self.trainer_flags:
            cli.check_key(flag.key, _OWN_FLAGS)
        # A class comes before its arguments. Callbacks are a list, whose order is the user's.
        flags = sorted(self.trainer_flags, key=lambda f: f.key.count(".") > 1 or "callb" in f.key)
        with cli.without_need_of(key for key in cli.actions if self._bypasses(key, objects)):
            parsed = cli.parse(nested, [f"--{key}={value}" for key, value in flags])
        _check_ranges(parsed)
        return parsed

    def _bypasses(self, key: str, objects: Mapping[str, Any]) -> bool:
        return key in objects or key.partition(".")[0] in self.instances


def _data_class(name: Any) -> type:
    is_class = isinstance(name, type) and issubclass(name, GraphDataModule)
    return name if is_class else DATA.load(str(name))


def settings_of(
    checkpoint: Checkpoint, flags: list[Flag], safe: bool, training: bool = True
) -> Settings:
    """A checkpoint's settings under `flags`. Only training keeps its devices and loggers.

    Code that the checkpoint names is refused if `safe`, unless this user made it.
    """
    safe = safe and not checkpoint.get("own")
    saved: FlagValues = copy.deepcopy({**checkpoint.get("config", {})})
    saved |= {key: value for key, value in checkpoint.items() if key in _ABOUT_THE_FILE}
    del saved["providers"]  # The checkpoint's own are looked up here.
    providers, model = checkpoint["providers"], stored_model(checkpoint)
    saved["model"] = {"class_path": model, "init_args": stored_settings(checkpoint)}
    if not training:
        precision = saved.get("trainer", {}).get("precision")
        saved |= {"trainer": {"precision": precision}, "wandb": None}
    other_graph = any(flag.key in ("data", "config") for flag in flags)
    _admit_classes(saved, checkpoint, other_graph, safe)
    settings = Settings()
    settings.add_config(saved, "the checkpoint")
    trained, stored = settings.classes["model"], dict(settings.values)
    settings.add_flags(flags)
    _admit_values(stored, settings, {flag.key for flag in flags}, safe)
    if settings.classes["model"] is not trained:
        name = providers["model"]["class_path"]
        raise UsageError(f"The checkpoint holds a {name}, so --model cannot name another.")
    if "data" not in settings.classes:
        raise UsageError("The checkpoint does not record its graph. Name one with --data.")
    return settings


def _admit_classes(
    saved: FlagValues, checkpoint: Checkpoint, other_graph: bool, safe: bool
) -> None:
    """A data set that cannot be had is dropped from `saved`, if there is another graph."""
    admit([*named_code({"model": by_flag(saved)["model"]}), *named_task(checkpoint)], safe)
    try:
        if "data" in saved and (provider := checkpoint["providers"].get("data")):
            saved["data"]["class_path"] = find_again("data", **provider)
        if (name := by_flag(saved).get("data")) is not None:
            admit(named_code({"data": name}), safe)
            DATA.load(str(name))
    except UsageError:
        if not other_graph:
            raise
        for key in [key for key in saved if str(key).partition(".")[0] == "data"]:
            del saved[key]


def _admit_values(stored: FlagValues, settings: Settings, given: set[str], safe: bool) -> None:
    """Look at the stored values that flags and files have left in force."""
    # The parser would read a Trainer's stored value before the flag that replaces it.
    for key in {flag.key for flag in settings.trainer_flags} if safe else ():
        settings.values.pop(key, None)
    replaced = given - {flag.key for flag in settings.trainer_flags}
    kept = {
        key: value
        for key, value in stored.items()
        if key not in replaced
        and ((now := settings.values.get(key)) is value or isinstance(now, dict))
    }
    admit(suspects(kept, settings.cli), safe)


def read_yaml(path: Path) -> Any:
    try:
        return _load_yaml(path.expanduser().read_text(encoding="utf-8-sig")) or {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError) as error:
        # The lines that the error quotes may hold a database's password.
        said = re.sub(r"(?m):?\n    .*", "", str(error))
        raise UsageError(f"{path} is not valid YAML: {' '.join(said.split())}") from None


def yaml_value(key: str, text: str) -> Any:
    try:
        return _load_yaml(text)
    except yaml.YAMLError as error:
        raise UsageError(f"--{key} cannot be {text!r}, which is not valid YAML.") from error


def by_flag(config: Mapping[str, Any]) -> FlagValues:
    """A config's values by flag name. A class may be a bare name, or leave out `init_args`."""
    values: FlagValues = {}
    for key, section in config.items():
        if key in _ABOUT_THE_FILE:
            continue
        if key in (*CLASSES, "trainer", "optimizer", "lr_scheduler"):
            if isinstance(section, dict):
                section = dict(section)
                if isinstance(section.get("init_args") or {}, dict):
                    section |= section.pop("init_args", None) or {}
                values |= {canonical(f"{key}.{name}"): value for name, value in section.items()}
                continue
            if section is None:
                continue
            if key == "trainer":
                raise UsageError("`trainer` must hold a mapping, such as `max_epochs: 100`.")
        values[canonical(str(key))] = section
    return values


def _check_ranges(parsed: Namespace) -> None:
    check_range("--seed_everything", parsed.seed_everything, at_least=0, below=2**32)
    check_range("--patience", parsed.patience, at_least=0)
    trainer = parsed.trainer
    for name in ("max_epochs", "max_steps"):
        if trainer[name] != -1:
            check_range(f"--trainer.{name}", trainer[name], at_least=1)
    for name in ("accumulate_grad_batches", "check_val_every_n_epoch", "log_every_n_steps"):
        check_range(f"--trainer.{name}", trainer[name], at_least=1)
    for name in ("limit_train_batches", "limit_predict_batches"):
        check_range(f"--trainer.{name}", trainer[name], above=0)
    check_range("--trainer.gradient_clip_val", trainer.gradient_clip_val, at_least=0)

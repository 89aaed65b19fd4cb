"""LightningCLI for one model class and one data class, with one-line errors."""

import copy
import re
from argparse import Action
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any, Literal, NoReturn

import yaml
from jsonargparse import ArgumentError, Namespace, get_loader, set_loader
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.config import unknown_flags
from zoo.module import GraphModule
from zoo.storage.records import Arguments
from zoo.training import internals

#: A small graph's epoch is shorter than Lightning's own callbacks, so a run brings cheap ones.
TRAINER_DEFAULTS = {
    "devices": 1,
    "logger": False,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
}
_GROUPS = ("model", "data", "trainer")
_SCALARS = (type(None), int, float, str)


def _load_value(text: str) -> Any:
    """YAML, except that only `null` means nothing: a column may be called `# calls`."""
    value = get_loader("yaml")(text)
    return text if value is None and text.strip() != "null" else value


set_loader("zoo", _load_value, (yaml.YAMLError,))


@dataclass(frozen=True)
class RunOptions:
    """The flags of a run that belong to neither the model, the data nor the Trainer."""

    seed_everything: int = 0
    run_dir: str | None = None
    patience: int | None = None
    monitor: str | None = None
    keep: Literal["best", "last"] = "best"
    wandb: str | None = None
    calibrate: bool = True
    coverage: float | None = None
    refit: str | None = None
    ensemble: int = 1
    init_from: str | None = None
    freeze: bool = False


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise ArgumentError(None, message) from ex


class ZooCLI(LightningCLI):
    """Checks settings against the classes' signatures, and makes instances from them.

    The registry has chosen the classes already, so their arguments are plain flags. Unlike its
    base, an instance does nothing until it is asked: a benchmark parses many runs with one.
    """

    def __init__(self, model_class: type[GraphModule], data_class: type[GraphDataModule]) -> None:
        super().__init__(
            model_class,
            data_class,
            save_config_callback=None,
            trainer_defaults=TRAINER_DEFAULTS,
            parser_class=_Parser,
            parser_kwargs={"prog": "zoo fit", "parser_mode": "zoo"},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )
        self.actions = internals.parser_actions(self.parser)

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for option in fields(RunOptions):
            parser.add_argument(f"--{option.name}", type=option.type, default=option.default)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = Namespace(seed_everything=False)

    def instantiate_classes(self) -> None:
        """Left to `instantiate`."""

    def arguments(self, group: str) -> dict[str, Action]:
        """The parser's action for each argument of `model`, `data` or `trainer`."""
        return {
            key.removeprefix(f"{group}."): action
            for key, action in self.actions.items()
            if key.startswith(f"{group}.") and key.count(".") == 1
        }

    def check_key(self, key: str, others: tuple[str, ...] = ()) -> None:
        """Refuse a setting that nothing takes. `others` are the command's own flags."""
        known = [name for name in self.actions if name.count(".") < 2]
        head = ".".join(key.removesuffix("+").split(".")[:2])
        if head in known:
            return
        group = head.rpartition(".")[0]
        owner = {"model": self.model_class, "data": self.datamodule_class}.get(group)
        subject = f"{owner.__name__} has" if owner else "There is"
        listing = f"--{group}.help" if group in ("model", "data", "trainer") else "--help"
        hint = unknown_flags.hint(head, [*known, *others]) or f"See {listing}."
        raise UsageError(f"{subject} no flag --{head}. {hint}")

    def parse(self, settings: Arguments, flags: list[str]) -> Namespace:
        """Typed values for `settings`, overridden by `flags`, with defaults for the rest."""
        # The parser searches all flags for each value, which takes longer than a small run.
        defaults = self._defaults[0]
        changed = _beyond(defaults, settings)
        keys = [*changed.keys(), *(flag[2:].partition("=")[0] for flag in flags)]
        if all(key in defaults and not _names_class(defaults[key]) for key in keys):
            with suppress(ArgumentError):
                parsed = self._parse(changed.as_dict(), flags, defaults=False)
                if not any(_names_class(parsed[key]) for key in keys):
                    return defaults.clone().update(parsed)
        try:
            return self._parse(settings, flags, defaults=True)
        except ArgumentError as error:
            raise UsageError(self._one_line(str(error))) from error

    def _parse(self, settings: Arguments, flags: list[str], defaults: bool) -> Namespace:
        parsed = self.parser.parse_object(settings, defaults=defaults)
        return self.parser.parse_args(flags, parsed, defaults=False) if flags else parsed

    @cached_property
    def _defaults(self) -> tuple[Namespace, Arguments]:
        """As parsed, and as plain values."""
        with self.without_need_of(self.actions):
            parsed = self.parser.parse_object({})
        return parsed, self._dumped(parsed)

    @contextmanager
    def without_need_of(self, keys: Iterable[str]) -> Iterator[None]:
        """Let the parser do without these arguments, which the constructor gets by another way."""
        needed = [self.actions[key] for key in keys if self.actions[key].required]
        for action in needed:
            action.required = False
        try:
            yield
        finally:
            for action in needed:
                action.required = True

    def plain(self, parsed: Namespace) -> Arguments:
        defaults, found = self._defaults[0], copy.deepcopy(self._defaults[1])
        for key, value in self._dumped(_beyond(defaults, vars(parsed))).items():
            found[key] = found.get(key, {}) | value if key in _GROUPS else value
        return found

    def _dumped(self, parsed: Namespace) -> Arguments:
        text = self.parser.dump(parsed, "yaml", skip_validation=True, skip_unset=False)
        return yaml.safe_load(text)

    def instantiate(self, parsed: Namespace, group: str, /, **objects: Any) -> Any:
        """The `model` or `data` instance, or the `trainer`'s arguments."""
        if group == "trainer":
            with trainer_mistakes():
                made = self.parser.instantiate(Namespace(trainer=parsed.trainer), False).trainer
            return Namespace(**vars(made) | objects)
        cls = self.model_class if group == "model" else self.datamodule_class
        assert cls is not None
        if group not in parsed:
            return cls(**objects)
        only = Namespace({group: parsed[group]}).clone()
        if _names_class(vars(only[group])):
            only = self.parser.instantiate(only, False)
        return cls(**vars(only[group]) | objects)

    def _one_line(self, message: str) -> str:
        key = re.search(r'[Kk]ey "([\w.]+)"', message)
        value = re.search(r"(?:Given|Got) value: (.*)", message)
        if not (key and key[1] in self.actions):
            return " ".join(message.split())[:300]
        if cause := re.search(r"(Problem with given class_path.*\n.*)", message):
            return f"--{key[1]}: {' '.join(cause[1].split())[:300]}"
        given = f"cannot be {value[1][:100]}" if value else "has a bad value"
        takes = type_name(self.actions[key[1]])
        only_text = set(re.findall(r"\w+", takes)) <= {"Optional", "Union", "list", "str", "None"}
        takes = "text; in a config file, put numbers in quotes" if only_text else takes
        hint = " Write a list as '[16,8]'." if "list[" in takes else ""
        return f"--{key[1]} {given}. It takes {takes}.{hint}"


def _beyond(defaults: Namespace, settings: Arguments) -> Namespace:
    """Those of the nested `settings` that are not simply at their defaults."""
    found = Namespace()
    for head, value in settings.items():
        own = vars(value) if isinstance(value, Namespace) else value
        named = {f"{head}.{k}": v for k, v in own.items()} if head in _GROUPS else {head: value}
        for key, each in named.items():
            if not isinstance(each, _SCALARS) or repr(each) != repr(defaults.get(key, ...)):
                found[key] = each
    return found


def _names_class(value: Any) -> bool:
    """Only a full parse fills in the defaults of a class, such as a callback."""
    if isinstance(value, dict | list | tuple):
        return any(map(_names_class, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Namespace)


def type_name(action: Any) -> str:
    hint = internals.type_hint(action)
    text = hint.__name__ if type(hint) is type else str(hint)
    return re.sub(r"\b(\w+\.)+(?=[A-Za-z])", "", text).replace("NoneType", "None")


@contextmanager
def trainer_mistakes() -> Iterator[None]:
    try:
        yield
    except (MisconfigurationException, ValueError, TypeError, ImportError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:400]
        raise UsageError(f"The --trainer settings do not work: {cause}") from error


cli_for = cache(ZooCLI)

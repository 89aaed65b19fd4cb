"""The arguments that build a checkpoint's model again, once what they name is admitted."""

import inspect
from collections.abc import Sequence
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser
from lightning.pytorch.core.saving import pl_load

from datamodules.errors import UsageError
from zoo.storage.arguments import refuse_stand_in, stored_settings
from zoo.storage.named_code import admit, named_code, named_task
from zoo.storage.records import Arguments, Checkpoint
from zoo.storage.signing import is_own
from zoo.storage.upgrade import completed, upgrade

_LIGHTNING_OPTIONS = ("map_location", "hparams_file", "strict", "weights_only")
# Lightning also hands what it finds under these to the constructor.
_FORMER_KEYS = ("hparams", "module_arguments")


def lightning_keywords(
    cls: type, source: Any, args: Sequence[Any], given: Arguments, safe: bool
) -> Arguments:
    """The keywords for Lightning's `load_from_checkpoint`, which calls the constructor first."""
    options = dict(zip(_LIGHTNING_OPTIONS, args, strict=False)) | given
    if safe and "weights_only" not in options:
        given = given | {"weights_only": True}
    start = source.tell() if hasattr(source, "tell") else None
    content = pl_load(source, "cpu", (options | given).get("weights_only"))
    if start is not None:
        source.seek(start)
    checkpoint = upgrade(Checkpoint, content, source)
    admit(named_code({f"model.{key}": content.get(key) for key in _FORMER_KEYS}), safe)
    safe = safe and not is_own(content)
    admit(named_task(checkpoint), safe)
    if options.get("hparams_file") is not None:
        return given
    own = {name: value for name, value in given.items() if name not in _LIGHTNING_OPTIONS}
    return model_arguments(cls, checkpoint, safe, own) | given


def model_arguments(cls: type, checkpoint: Checkpoint, safe: bool, given: Arguments) -> Arguments:
    """What builds the checkpoint's model again, with the `given` arguments in place of its own."""
    stored = {k: v for k, v in stored_settings(checkpoint).items() if k not in given}
    admit(named_code({f"model.{name}": value for name, value in stored.items()}), safe)
    for name, value in stored.items():
        refuse_stand_in(f"model.{name}", value)
    held = checkpoint["hyper_parameters"]
    if objects := {
        k: v for k, v in stored.items() if v is not held.get(k) and _is_object(cls, k, v)
    }:
        # The parser also finds a class by its name alone.
        admit(((f"--model.{name}", value) for name, value in objects.items()), safe)
        stored |= _built(cls, objects)
    arguments = stored | given
    if not inspect.getfullargspec(cls).varkw:
        arguments = {k: v for k, v in arguments.items() if k in inspect.signature(cls).parameters}
    return completed(cls, arguments, checkpoint)


def _is_object(cls: type, name: str, value: object) -> bool:
    """Whether a config's value may stand for an object."""
    each = inspect.signature(cls).parameters.get(name)
    is_text = each and (isinstance(each.default, str) or each.annotation in (str, str | None))
    if isinstance(value, list):
        return any(isinstance(item, dict) for item in value)
    return isinstance(value, dict) or (isinstance(value, str) and not is_text)


def _built(cls: type, objects: Arguments) -> Arguments:
    """Makes them as the command that trained the model did."""
    others = set(ArgumentParser().add_class_arguments(cls, fail_untyped=False)) - objects.keys()
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(cls, instantiate=False, fail_untyped=False, skip={*others})
    try:
        return vars(parser.instantiate(parser.parse_object(objects), False))
    except ArgumentError as error:
        cause = " ".join(str(error).split())[:300]
        raise UsageError(f"The checkpoint's settings do not fit {cls.__name__}: {cause}") from error

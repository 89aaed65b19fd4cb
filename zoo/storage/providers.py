"""How a stored file names its classes and their providers, and how they are found again."""

from contextlib import suppress

from datamodules.errors import UsageError
from zoo.registry import KINDS, OWN, PYG, Entry, Registry
from zoo.storage.records import FORMAT_VERSION, Checkpoint, Provider, Stamp

_KINDS = KINDS | {"readout": KINDS["aggregator"]}


def stamp(model: object, datamodule: object, **names: object) -> Stamp:
    """What a checkpoint needs to name its classes, and to say who provides them."""
    providers: dict[str, Provider] = {}
    for kind, instance in (("model", model), ("data", datamodule)):
        if instance is not None:
            entry = KINDS[kind].entry_of(type(instance))
            providers[kind] = {"class_path": entry.name, "provider": entry.provider}
    for kind, name in names.items():
        for entry in _named(_KINDS[kind], name) if isinstance(name, str) else ():
            providers[kind] = {"class_path": str(name), "provider": entry.provider}
    return {"format_version": FORMAT_VERSION, "providers": providers}


def find_again(kind: str, class_path: str, provider: str) -> str:
    """What to load for a name that `provider` gave, whoever has the name here.

    An empty `provider` is a plug-in that the record did not name.
    """
    registry, name = _KINDS[kind], class_path
    if "." in name or ":" in name:
        return name
    named = _named(registry, name)
    own = [entry for entry in named if entry.provider == OWN]
    found = [entry for entry in named if entry.provider == provider]
    if own and not found:
        # A plug-in that had a built-in's name may have taken another since.
        theirs = [entry for entry in registry.entries() if entry.provider == provider]
        alike = [entry for entry in theirs if entry.target.lower().endswith(f":{name.lower()}")]
        found = alike or theirs * (len(theirs) == 1)
    found = found or [entry for entry in named if entry not in own] or own * (not provider)
    if not found:
        raise UsageError(
            f"The run was made with the {registry.noun} {name!r} from {provider}, which is not "
            f"here. Install it (pip install {provider}), or import the code that registers it."
        )
    entry = found[0]
    if len(found) > 1:
        return name  # Loading it names the rivals.
    return entry.name if _named(registry, entry.name) == found else entry.target


def with_own_task(checkpoint: Checkpoint) -> Checkpoint:
    """A task is loaded by its name, which must not be shared with a built-in or have changed."""
    recorded = checkpoint["providers"].get("task")
    if recorded is None or checkpoint["graph_spec"].get("task") != recorded["class_path"]:
        return checkpoint
    with suppress(UsageError):  # `stored_model` says what is missing.
        if (name := find_again("task", **recorded)) != recorded["class_path"]:
            recorded["class_path"] = checkpoint["graph_spec"]["task"] = name
            if "config" in checkpoint and "task" in checkpoint["config"]["data"]["init_args"]:
                checkpoint["config"]["data"]["init_args"]["task"] = name
    return checkpoint


def stored_model(checkpoint: Checkpoint) -> str:
    """What to load as the checkpoint's model, after a check of the names that the model uses."""
    providers = checkpoint["providers"]
    for kind in providers.keys() & _KINDS.keys() - {"model", "data"}:
        registry, recorded = _KINDS[kind], providers[kind]
        name, provider = recorded["class_path"], recorded["provider"]
        find_again(kind, name, provider)
        # A model looks these up by name, and a name that gives way can mean another formula.
        now = registry.find(name).provider if _named(registry, name) else provider
        if now != provider and {now, provider} & {PYG, OWN}:
            remedy = f"uninstall {now}" if provider in (PYG, OWN) else f"install {provider}"
            raise UsageError(
                f"The checkpoint uses the {registry.noun} {name!r} from {provider}, but here it "
                f"comes from {now}. Run pip {remedy}."
            )
    return find_again("model", **providers["model"])


def _named(registry: Registry, name: str) -> list[Entry]:
    return [entry for entry in registry.entries() if entry.name.lower() == name.lower()]

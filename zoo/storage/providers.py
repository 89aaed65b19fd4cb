"""How a stored file names its classes and their providers, and how they are found again."""

from datamodules.errors import UsageError
from zoo.registry import KINDS, OWN, PYG, Entry, Registry
from zoo.storage.records import FORMAT_VERSION, Checkpoint, Provider, Stamp

_KINDS = KINDS | {"readout": KINDS["aggregator"]}


def class_path(registry: Registry, cls: type) -> str:
    """The name that finds `cls` here: its registered name, unless another class has it too."""
    entry = registry.entry_of(cls)
    return entry.name if _named(registry, entry.name) in ([], [entry]) else entry.target


def stamp(model: object, datamodule: object, **names: object) -> Stamp:
    """What a checkpoint needs to name its classes, and to say who provides them."""
    providers: dict[str, Provider] = {}
    for kind, instance in (("model", model), ("data", datamodule)):
        if instance is not None:
            registry, cls = KINDS[kind], type(instance)
            provider = registry.entry_of(cls).provider
            providers[kind] = {"class_path": class_path(registry, cls), "provider": provider}
    for kind, name in names.items():
        for entry in _named(_KINDS[kind], name) if isinstance(name, str) else ():
            providers[kind] = {"class_path": str(name), "provider": entry.provider}
    return {"format_version": FORMAT_VERSION, "providers": providers}


def find_again(kind: str, class_path: str, provider: str) -> str:
    """What to load for a name that `provider` gave, whoever has the name here."""
    registry, name = _KINDS[kind], class_path
    own = [entry for entry in registry.built_in if entry.name.lower() == name.lower()]
    if own and provider == OWN:
        return own[0].target
    if "." not in name and _named(registry, name) in ([], own):
        raise UsageError(
            f"The run was made with the {registry.noun} {name!r} from {provider}, which is not "
            f"here. Install it (pip install {provider}), or import the code that registers it."
        )
    return name


def stored_model(checkpoint: Checkpoint) -> str:
    """What to load as the checkpoint's model, after a check of the names that the model uses."""
    providers = checkpoint["providers"]
    for kind in providers.keys() & _KINDS.keys() - {"model", "data"}:
        registry, recorded = _KINDS[kind], providers[kind]
        name, provider = recorded["class_path"], recorded["provider"]
        find_again(kind, name, provider)
        # A model looks these up by name, and a name that gives way can mean another formula.
        now = registry.find(name).provider
        if now != provider and {now, provider} & {PYG, OWN}:
            remedy = f"uninstall {now}" if provider in (PYG, OWN) else f"install {provider}"
            raise UsageError(
                f"The checkpoint uses the {registry.noun} {name!r} from {provider}, but here it "
                f"comes from {now}. Run pip {remedy}."
            )
    return find_again("model", **providers["model"])


def _named(registry: Registry, name: str) -> list[Entry]:
    return [entry for entry in registry.entries() if entry.name.lower() == name.lower()]

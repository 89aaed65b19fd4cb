"""How a stored file names its classes, and who provides each."""

from typing import Any

from datamodules.errors import FORMAT_VERSION, UsageError
from zoo.registry import AGGREGATORS, KINDS, PYG, Registry


def class_path(registry: Registry, cls: type) -> str:
    """The name that finds `cls` again: its registered name, unless another class shares it."""
    entry = registry.entry_of(cls)
    rivals = [other for other in registry.entries() if other.name.lower() == entry.name.lower()]
    return entry.target if len(rivals) > 1 else entry.name


def stamp(model: Any, datamodule: object, settings: dict[str, Any]) -> dict[str, Any]:
    """What a checkpoint needs to name its classes, and to say who provides them."""
    providers = {}
    for kind, instance in (("model", model), ("data", datamodule), ("task", model.task)):
        if instance is not None:
            registry, cls = KINDS[kind], type(instance)
            provider = registry.entry_of(cls).provider
            providers[kind] = {"class_path": class_path(registry, cls), "provider": provider}
    name = settings.get("aggregator")
    for entry in AGGREGATORS.entries():
        if isinstance(name, str) and entry.name.lower() == name.lower():
            providers["aggregator"] = {"class_path": name, "provider": entry.provider}
    return {"format_version": FORMAT_VERSION, "providers": providers}


def require_providers(checkpoint: dict[str, Any], *kinds: str) -> None:
    """Say what to install if the checkpoint names a plug-in that is not here."""
    for kind in kinds:
        if (recorded := checkpoint["providers"].get(kind)) is None:
            continue
        registry, name, provider = KINDS[kind], recorded["class_path"], recorded["provider"]
        known = {entry.name.lower() for entry in registry.entries()}
        if name.lower() not in known and "." not in name:
            raise UsageError(
                f"The checkpoint uses the {registry.noun} {name!r} from {provider}, which is not "
                f"here. Install it (pip install {provider}), or import the code that registers it."
            )
        # PyG's names give way to a plug-in's, so one name can come to mean another formula.
        if kind == "aggregator":
            now = registry.find(name).provider
            if now != provider and PYG in (now, provider):
                remedy = f"uninstall {now}" if provider == PYG else f"install {provider}"
                raise UsageError(
                    f"The checkpoint uses the aggregator {name!r} from {provider}, but here it "
                    f"comes from {now}. Run pip {remedy}."
                )

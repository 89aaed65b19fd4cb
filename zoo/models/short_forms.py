"""What `--model` may be, besides one of the zoo's models."""

from contextlib import suppress
from typing import Any

from datamodules.errors import UsageError
from zoo.module import GraphModule
from zoo.registry import MODELS, MODULES


def resolve_model(model: Any) -> tuple[type, dict[str, Any]]:
    """The model's class, and the arguments that a short form implies.

    A plain module stands for `Module` with that net, and a layer's name for `PyG` with that conv.
    """
    if isinstance(model, type) and issubclass(model, GraphModule):
        return model, {}
    if hasattr(model, "forward"):
        from zoo.models.plain import name_of

        return MODELS.load("zoo.models.plain:Module"), {"net": name_of(model)}
    name = str(model)
    if any(entry.name.lower() == name.lower() for entry in MODELS.entries()):
        return MODELS.load(name), {}
    if "." in name or ":" in name:
        # If it is no module either, the last line says why.
        with suppress(UsageError):
            if not issubclass(MODULES.load(name.partition("@")[0]), GraphModule):
                return MODELS.load("zoo.models.plain:Module"), {"net": name}
    elif "conv" in name.lower():
        return MODELS.load("zoo.models.pyg:PyG"), {"conv": name}
    return MODELS.load(name), {}

"""A trained model from its checkpoint."""

from pathlib import Path
from typing import Any

import torch

from datamodules.errors import UsageError
from zoo.module import GraphModule
from zoo.registry import MODELS
from zoo.storage.arguments import stored_arguments
from zoo.storage.checkpoint import locate, read
from zoo.storage.later_flags import later_arguments
from zoo.storage.providers import stored_model


def load(path: str | Path) -> GraphModule:
    """The trained model in a checkpoint or a run folder, on the CPU and in evaluation mode."""
    checkpoint = read(locate(path))
    model_class = MODELS.load(stored_model(checkpoint))
    arguments = stored_arguments(model_class, checkpoint)
    model = model_class(**arguments)
    later = later_arguments("model")
    if missing := later.keys() & model.constructor_arguments.keys() - arguments.keys():
        model = model_class(**arguments, **{name: later[name] for name in missing})
    load_weights(model, checkpoint)
    return model.eval()


def load_weights(model: GraphModule, checkpoint: dict[str, Any]) -> None:
    """Build `model` for the checkpoint's graph, and give it the checkpoint's weights."""
    with torch.random.fork_rng(devices=[]):
        model.on_load_checkpoint(checkpoint)
    weights = checkpoint["state_dict"]
    if any(getattr(tensor, "dtype", None) == torch.float64 for tensor in weights.values()):
        model.double()
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise UsageError(
            f"The checkpoint's weights do not fit a {type(model).__name__} with these settings. "
            f"Leave out the --model flags that change its shape. ({cause[:200]})"
        ) from error

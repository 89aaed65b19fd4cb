"""A trained model from its checkpoint."""

import os

import torch

from datamodules.errors import UsageError
from zoo.module import GraphModule
from zoo.registry import MODELS
from zoo.storage.checkpoint import locate, read
from zoo.storage.constructing import model_arguments
from zoo.storage.named_code import admit, named_code, named_task
from zoo.storage.providers import stored_model
from zoo.storage.records import Checkpoint


def load(path: str | os.PathLike, safe: bool = True) -> GraphModule:
    """The trained model in a checkpoint or a run folder, on the CPU and in evaluation mode.

    A checkpoint that someone else made may name only registered classes. With `safe=False`, any
    class that it names is imported and built.
    """
    checkpoint = read(locate(path))
    name, safe = stored_model(checkpoint), safe and not checkpoint["own"]
    admit([*named_code({"model": name}), *named_task(checkpoint)], safe)
    model_class = MODELS.load(name)
    model = model_class(**model_arguments(model_class, checkpoint, safe, {}))
    load_weights(model, checkpoint)
    return model.eval()


def load_weights(model: GraphModule, checkpoint: Checkpoint) -> None:
    """Build `model` for the checkpoint's graph, and give it the checkpoint's weights."""
    with torch.random.fork_rng(devices=[]):
        model.on_load_checkpoint(dict(checkpoint))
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

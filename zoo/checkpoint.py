"""A trained model from its checkpoint."""

import os

import torch

from datamodules.errors import UsageError
from zoo.module import GraphModule
from zoo.registry import MODELS
from zoo.storage.checkpoint import locate, read
from zoo.storage.named_code import admit, named_code, named_task
from zoo.storage.providers import stored_model
from zoo.storage.records import Checkpoint
from zoo.storage.upgrade import completed, stored_arguments


def load(path: str | os.PathLike, safe: bool = False) -> GraphModule:
    """The trained model in a checkpoint or a run folder, on the CPU and in evaluation mode.

    A checkpoint may name classes, which are imported and built after a warning that lists them.
    With `safe`, one that names anything but registered names is refused.
    """
    checkpoint = read(locate(path))
    name = stored_model(checkpoint)
    admit([*named_code({"model": name}), *named_task(checkpoint)], safe)
    model_class = MODELS.load(name)
    arguments = stored_arguments(model_class, checkpoint)
    admit(named_code({f"model.{key}": value for key, value in arguments.items()}), safe)
    model = model_class(**completed(model_class, arguments, checkpoint))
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

"""Reads and writes checkpoints: Lightning's format, holding tensors and plain values only."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from datamodules.errors import UsageError
from zoo.registry import AGGREGATORS, DATA, MODELS, OWN, PYG, TASKS, Registry
from zoo.storage.atomic import replacing

if TYPE_CHECKING:
    from zoo.module import GraphModule

FORMAT_VERSION = 1
_REGISTRIES = {"model": MODELS, "data": DATA, "aggregator": AGGREGATORS, "task": TASKS}


def load(path: str | Path) -> "GraphModule":
    """The trained model in a checkpoint or a run folder, on the CPU and in evaluation mode."""
    checkpoint = read(locate(path))
    require_providers(checkpoint, "model", "aggregator", "task")
    model_class = MODELS.load(checkpoint["providers"]["model"]["class_path"])
    model = model_class(**checkpoint["hyper_parameters"])
    load_weights(model, checkpoint)
    return model.eval()


def load_weights(model: "GraphModule", checkpoint: dict[str, Any]) -> None:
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


def locate(path: str | Path, which: str = "best") -> Path:
    """`path`, or for a run folder its `best` or `last` checkpoint."""
    path = Path(path).expanduser()
    file = path / f"{which}.ckpt" if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"There is no checkpoint at {file}. Give a .ckpt file or a run folder.")
    return file


def read(path: Path) -> dict[str, Any]:
    """The checked content of a checkpoint file. No code in the file can run."""
    try:
        # torch checks no checksums, and would load damaged weights without a word.
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(damaged)
    except PermissionError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        raise UsageError(
            f"{path} is not a checkpoint, or it is cut short or damaged. Copy it again, "
            "or use the run's other checkpoint."
        ) from error
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UsageError(
            f"{path} is not a zoo checkpoint: it holds something other than tensors and plain "
            "values, and loading that could run code."
        ) from error
    if isinstance(checkpoint, dict):
        check_version(checkpoint, path)
    needed = ("state_dict", "hyper_parameters", "graph_spec", "providers")
    if not isinstance(checkpoint, dict) or not all(key in checkpoint for key in needed):
        raise UsageError(f"{path} is a torch file, but not the checkpoint of a zoo model.")
    return checkpoint


def write(checkpoint: dict[str, Any], path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # torch's writer buries a failed write under an error of its own while it closes.
            if isinstance(error.__context__, OSError | KeyboardInterrupt):
                raise error.__context__ from None
            raise


def check_version(stored: dict[str, Any], origin: object) -> None:
    version = stored.get("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise UsageError(
            f"{origin} has format version {version!r}, and this zoo reads version "
            f"{FORMAT_VERSION}. Upgrade {OWN} to read a newer format."
        )


def class_path(registry: Registry, cls: type) -> str:
    """The name that finds `cls` again: its registered name, unless another class shares it."""
    entry = registry.entry_of(cls)
    rivals = [other for other in registry.entries() if other.name.lower() == entry.name.lower()]
    return entry.target if len(rivals) > 1 else entry.name


def stamp(model: "GraphModule", datamodule: object = None) -> dict[str, Any]:
    """What a checkpoint needs to name its classes, and to say who provides them."""
    providers = {}
    for kind, instance in (("model", model), ("data", datamodule), ("task", model.task)):
        if instance is not None:
            registry, cls = _REGISTRIES[kind], type(instance)
            provider = registry.entry_of(cls).provider
            providers[kind] = {"class_path": class_path(registry, cls), "provider": provider}
    name = model.settings.get("aggregator")
    for entry in AGGREGATORS.entries():
        if isinstance(name, str) and entry.name.lower() == name.lower():
            providers["aggregator"] = {"class_path": name, "provider": entry.provider}
    return {"format_version": FORMAT_VERSION, "providers": providers}


def require_providers(checkpoint: dict[str, Any], *kinds: str) -> None:
    """Say what to install if the checkpoint names a plug-in that is not here."""
    for kind in kinds:
        if (recorded := checkpoint["providers"].get(kind)) is None:
            continue
        registry, name, provider = _REGISTRIES[kind], recorded["class_path"], recorded["provider"]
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

"""Makes accumulated steps add up to the gradient of one large batch."""

from weakref import WeakKeyDictionary

from lightning.pytorch import Trainer

from datamodules.batching.examples import Items
from datamodules.batching.loaders import TrainingLoader

# Each loader's current window, as its epoch and steps, and the size of each of those steps.
_WINDOWS: WeakKeyDictionary[TrainingLoader, tuple[tuple[int, range], list[float]]]
_WINDOWS = WeakKeyDictionary()


def loss_factor(trainer: Trainer, step: int) -> float:
    """Lightning divides every loss by the full count, though an epoch's last steps fall short."""
    count, loader = trainer.accumulate_grad_batches, trainer.train_dataloader
    first = step - step % count
    steps = range(first, int(min(first + count, trainer.num_training_batches)))
    if len(steps) == 1 or not isinstance(loader, TrainingLoader):
        return count / len(steps)
    window = trainer.current_epoch, steps
    if loader not in _WINDOWS or _WINDOWS[loader][0] != window:
        drawn = (loader.examples.training(loader.seed, window[0], each) for each in steps)
        _WINDOWS[loader] = window, [_size(items) for items in drawn]
    sizes = _WINDOWS[loader][1]
    return count * sizes[step - first] / (sum(sizes) or 1)


def _size(items: Items) -> float:
    return len(items.nodes) if items.weight is None else float(items.weight.sum())

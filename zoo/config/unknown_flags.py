"""Leads from a flag that does not exist to the one that was meant. Imports no torch."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Flags, of which the first that exists is meant, and what other tools call them.
_OTHER_NAMES = {
    "trainer.max_epochs": "epochs epoch iterations iters",
    "trainer.max_steps": "steps",
    "minutes trainer.max_time": "time timeout time_limit budget",
    "devices trainer.accelerator": "device gpu gpus cuda cpu mps use_gpu use_cuda",
    "trainer.precision": "fp16 bf16 amp half dtype",
    "trainer.gradient_clip_val": "clip grad_clip clip_grad max_grad_norm",
    "trainer.enable_progress_bar": "verbose quiet silent progress",
    "model": "arch architecture network gnn model_name",
    "model.lr": "learning_rate",
    "model.weight_decay": "wd decay",
    "model.hidden": "hidden_dim hidden_size hidden_channels hidden_units hid dim width units",
    "model.layers": "depth",
    "model.dropout": "drop dropout_rate",
    "model.activation": "act",
    "model.aggregator": "aggr agg aggregation",
    "model.readout": "pool pooling",
    "model.optimizer": "optim opt optimiser",
    "model.lr_scheduler": "scheduler",
    "datasets data": "dataset data_set dataset_name graph",
    "data.batch_size": "batch bs",
    "data.fanout": "neighbors neighbours",
    "data.target": "label labels y",
    "seeds": "runs repeats",
    "seed_everything": "seed random_seed random_state",
    "patience": "early_stopping early_stop",
    "monitor": "metric",
    "output run_dir": "out output outdir out_dir output_dir save save_dir log_dir logdir dir",
    "ckpt_path": "ckpt checkpoint resume load weights model_path",
}
_MEANT = {name: flags.split() for flags, names in _OTHER_NAMES.items() for name in names.split()}
_TAKES = {
    "trainer.accelerator": "cpu, gpu or auto",
    "trainer.precision": "32-true, bf16-mixed and the like",
}
_OWN_FILES = ("edges", "nodes", "target", "label", "labels", "csv", "file", "input")
_OFFERED: ContextVar[tuple[str, ...]] = ContextVar("offered", default=())


@contextmanager
def offering(*flags: str) -> Iterator[None]:
    """Within a block or a decorated function, hints know these flags of the command itself."""
    token = _OFFERED.set(flags)
    try:
        yield
    finally:
        _OFFERED.reset(token)


def offer(flags: Iterable[str]) -> None:
    """Name the command's flags, for the rest of the `offering` block."""
    _OFFERED.set(tuple(flag.removeprefix("--") for flag in flags))


def hint(key: str, known: Iterable[str]) -> str | None:
    """A sentence that leads from the unknown `key` to one of `known`, if any is likely."""
    group, _, name = key.lower().replace("-", "_").rpartition(".")
    options = [option for option in (*known, *_OFFERED.get()) if option != key]
    # By the last word alone, or the shared prefix would make any two flags look alike.
    options.sort(key=lambda option: option.rpartition(".")[0] == group)
    meant = {option.rpartition(".")[2]: option for option in options}
    for word, flags in _MEANT.items():
        if existing := [flag for flag in flags if flag in options]:
            meant.setdefault(word, existing[0])
    bare = re.sub(r"^(num|n)_", "", name)
    if name not in meant and bare not in meant and name in _OWN_FILES:
        return "Your own files need --data TableGraph, with --data.edges and --data.nodes."
    close = difflib.get_close_matches(name, meant, n=1, cutoff=0.75)
    if (
        flag := next((meant[word] for word in (name, bare, *close) if word in meant), None)
    ) is None:
        return None
    return f"Did you mean --{flag}?" + (f" It takes {_TAKES[flag]}." if flag in _TAKES else "")

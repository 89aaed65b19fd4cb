"""Finds the command, runs it, and turns its outcome into an exit status. Imports no torch."""

import os
import signal
import sys
import warnings
from importlib import import_module
from pathlib import Path

from datamodules.errors import UsageError, check_choice
from datamodules.storage.addresses import scrubbed
from zoo import __version__
from zoo.config import console, unknown_flags
from zoo.config.flags import without_passwords
from zoo.errors import Interrupted, RunFailed, broken_job
from zoo.runs import signals
from zoo.runs.library_noise import without_noise

COMMANDS = {
    "fit": "Train a model and test its best checkpoint, or resume a run",
    "auto": "Find the best model for a graph within a time budget",
    "validate": "Score a checkpoint on the validation split",
    "test": "Score a checkpoint on the test split",
    "predict": "Write a checkpoint's predictions to a table",
    "serve": "Answer requests for a checkpoint's predictions over HTTP",
    "explain": "Show which columns and neighbours drive a checkpoint's predictions",
    "embed": "Write node vectors, communities or pooled vectors to a table",
    "export": "Write a checkpoint as a torch.export or ONNX model",
    "bench": "Compare models over data sets and seeds",
    "tune": "Search a model's settings on validation",
    "list": "List models, data sets, aggregators and recipes",
    "info": "Describe a graph",
    "report": "Write one HTML page for a run or a benchmark",
    "dashboard": "Build a Weights & Biases workspace",
}
_OTHER_NAMES = {"train": "fit", "run": "fit", "eval": "test", "evaluate": "test", "plot": "report"}


def main(argv: list[str] | None = None) -> int:
    """Run `zoo` with these arguments, and return its exit status."""
    # W&B stores this process's command line, and Lightning starts others with it.
    sys.argv[1:] = without_passwords(sys.argv[1:])
    try:
        with console.escaping():
            _dispatch(sys.argv[1:] if argv is None else without_passwords(argv))
    except UsageError as error:
        return _fail(f"error: {error}", 2)
    except Interrupted as stop:
        return _fail(str(stop), 128 + stop.signal)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 128 + signal.SIGINT)
    except BrokenPipeError:
        # The reader has left, as in `zoo list | head`; Python's last flush must not complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (RunFailed, OSError) as error:
        return _fail(f"error: {error}", 1)
    except RuntimeError as error:
        if not (broken := broken_job(error)):
            raise
        return _fail(f"error: {broken}", 1)
    return 0


def _dispatch(args: list[str]) -> None:
    if not args:
        raise UsageError(f"Name a command.\n\n{_usage()}")
    if args[0] in ("-h", "--help", "help"):
        print(_usage())
    elif args[0] == "--version":
        print(f"zoo {__version__}")
    elif meant := _OTHER_NAMES.get(args[0].lower()):
        raise UsageError(f"The command cannot be {args[0]!r}. Did you mean {meant}?")
    else:
        command = check_choice("The command", args[0], COMMANDS)
        # Last on the path: class paths find the user's files, and those hide no installed package.
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)
        with without_noise(), signals.handling(), unknown_flags.offering():
            warnings.showwarning = _show_warning  # Until `without_noise` ends.
            import_module(f"zoo.cli.{command}").main(args[1:])


def _usage() -> str:
    commands = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
    return (
        "usage: zoo COMMAND [flags]\n\n"
        "A PyTorch Lightning model zoo for graph neural networks.\n\n"
        f"commands:\n{commands}\n\n"
        "Start with `zoo fit --model GCN --data KarateClub`. `zoo COMMAND --help` lists flags."
    )


def _show_warning(message: object, *_: object, **__: object) -> None:
    print(f"zoo: warning: {str(message).strip()}", file=sys.stderr)


def _fail(message: str, status: int) -> int:
    # The processes of one machine refuse together, so the first speaks for them.
    if os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0")) == "0":
        print(f"zoo: {scrubbed(message)}", file=sys.stderr)
    return status

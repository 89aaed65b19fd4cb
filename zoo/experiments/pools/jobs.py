"""One run of an experiment, and the ways in which it can give no result."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from datamodules.errors import UsageError
from zoo.config.resolved import Config
from zoo.errors import Refused, RunFailed
from zoo.storage.atomic import out_of_space
from zoo.storage.records import FlagValues


@dataclass(eq=False)
class Job:
    """A worker calls `work(config.derive(changes), folder, device)`, with paths of its own.

    Attributes:
        subject: What the run is to the experiment. It stays in this process.
        resumes: Whether the run goes on from what its folder holds, or begins in an empty one.
        deaths: How many workers have died under it.
    """

    name: str
    subject: Any
    work: Callable[[Config, Path, str | None], Any]
    config: Config
    changes: FlagValues
    folder: Path
    resumes: bool = False
    deaths: int = 0


class Failure(NamedTuple):
    """Why a job gave no result. `mistake` marks a UsageError."""

    message: str
    details: str = ""
    mistake: bool = False


class DiskFull(RunFailed):
    """An experiment has stopped, and lost no finished run."""


@contextmanager
def halting() -> Iterator[None]:
    """A full disk gets the same words wherever it is met."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DiskFull) or not out_of_space(error):
            raise
        cause = str(error).partition("\n")[0]
        advice = "Free some space and repeat the command: finished runs are kept."
        raise DiskFull(f"The disk is full. {advice} ({cause})") from error


def attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    """The result or a Failure. An interruption passes, as does a fault that would fail any job."""
    try:
        with halting():
            return work(*arguments)
    except (Refused, DiskFull):
        raise
    except UsageError as error:
        return Failure(str(error), mistake=True)
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        return Failure(f"{type(error).__name__}: {first_line}", traceback.format_exc())

"""The ways in which a run ends early, other than a user's mistake."""

import re

from datamodules.errors import UsageError


class RunFailed(RuntimeError):
    """The run cannot go on, for a reason that needs no traceback. The CLI exits with 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run after its state was saved. The CLI exits with 128 + `signal`."""

    def __init__(self, signal: int, message: str) -> None:
        super().__init__(message)
        self.signal = signal


def broken_job(error: BaseException | None) -> str | None:
    """What to tell the user, if `error` is torch's report of a fault between the processes."""
    cause, closed = str(error).strip(), "Connection (closed|reset) by peer"
    if not isinstance(error, RuntimeError) or not re.search(f"gloo|NCCL|{closed}", cause):
        return None
    if re.search(f"{closed}|Broken pipe", cause):
        return "Another process of this job has ended."
    # NCCL names the real cause, such as a lack of memory, on its last line.
    return f"The processes cannot communicate: {cause}"


class Refused(UsageError):
    """W&B will not take runs under this entity or project."""

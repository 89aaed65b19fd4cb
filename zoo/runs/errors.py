"""The ways in which a run ends early, other than a user's mistake."""

import re


class RunFailed(RuntimeError):
    """The run cannot go on, for a reason that needs no traceback. The CLI exits with 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run after its state was saved. The CLI exits with 128 + `signal`."""

    def __init__(self, signal: int, message: str) -> None:
        super().__init__(message)
        self.signal = signal


def lost_process(error: BaseException | None) -> bool:
    """Whether `error` is how torch reports that another process of the job has gone."""
    pattern = r"gloo|NCCL|Connection (closed|reset) by peer"
    return isinstance(error, RuntimeError) and bool(re.search(pattern, str(error)))

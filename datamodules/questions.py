"""What only the user can settle about their data. All of it is asked in one message."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from datamodules.errors import UsageError

_open: ContextVar[list[str] | None] = ContextVar("questions", default=None)


def ask(question: str) -> None:
    """Refuse the data, at the end of `gathering` or else at once.

    The sentence names the flag or the schema's key that settles it. The caller goes on with any
    guess, only so that the other questions are found.
    """
    if (questions := _open.get()) is None:
        raise UsageError(question)
    questions.append(question)


@contextmanager
def gathering() -> Iterator[None]:
    """Raises what was asked within, with any mistake that ended the block early."""
    questions: list[str] = []
    token = _open.set(questions)
    try:
        yield
    except UsageError as error:
        if not questions:
            raise
        questions.append(str(error))
    finally:
        _open.reset(token)
    if len(distinct := list(dict.fromkeys(questions))) > 1:
        numbered = (f"\n  {number}. {each}" for number, each in enumerate(distinct, 1))
        raise UsageError(f"{len(distinct)} things must be settled first:{''.join(numbered)}")
    if distinct:
        raise UsageError(distinct[0])

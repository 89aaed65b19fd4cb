"""Messages are written for the command line. A Python caller gets arguments in place of flags."""

import re
import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import zoo
from datamodules.errors import UsageError
from datamodules.storage.addresses import scrubbed
from zoo.config.console import escaping
from zoo.errors import Interrupted, RunFailed

_IN_PYTHON = ContextVar("in_python", default=False)
_PHRASES = re.compile(
    r"(?P<quoted>(?<=\s)'[^']*'(?!\w))"
    r"|zoo fit --(?P<argument>ckpt_path|config) (?P<path>'[^']*'|[^\s`']+)"
    r"|`zoo (?!fit --ckpt_path |fit --config )(?P<command>\w+)(?P<flags>[^`]*)`"
    r"|(?<=Did you mean )--(?P<group>model|data|trainer)\.(?P<entry>\w+)"
    r"|(?P<unsafe>--safe false)"
    r"|(?P<again>[Rr]epeat(ing)? (the|its) )command"
    r"|(?<![^\s(`])--(?P<flag>[a-z]\w*(\.\w+)*)"
    r"|(?<=\s)(?P<article>a )?flag(?=s?[\s.,])"
)


@contextmanager
def in_python() -> Iterator[None]:
    """Word the errors, warnings and notes of a block, or of a decorated function, for Python."""
    show = warnings.showwarning

    def show_worded(message: Any, category: type[Warning], *where: Any) -> None:
        text = worded(str(message))
        show(message if text == str(message) else category(text), category, *where)

    warnings.showwarning = show_worded  # type: ignore[assignment]
    try:
        with errors_in_python(), escaping():
            yield
    finally:
        warnings.showwarning = show


@contextmanager
def errors_in_python() -> Iterator[None]:
    """The part of `in_python` that changes nothing for other threads."""
    token = _IN_PYTHON.set(True)
    try:
        yield
    except (UsageError, RunFailed, Interrupted) as error:
        error.args = (worded(scrubbed(str(error))),)
        raise
    finally:
        _IN_PYTHON.reset(token)


def worded(text: str) -> str:
    """`text` in the caller's terms. Quoted values are the user's own, and stay as they are."""
    return _PHRASES.sub(_in_python, text) if _IN_PYTHON.get() else text


def _in_python(found: re.Match) -> str:
    if found["quoted"]:
        return found["quoted"]
    if found["command"]:
        return _as_call(found["command"], found["flags"].split()) or found[0]
    if group := found["group"]:
        chosen = '"class_path": ..., ' * (group != "trainer")
        return f'`{group}={{{chosen}"{found["entry"]}": ...}}`'
    if found["unsafe"]:
        return "`safe=False`"
    if found["again"]:
        return f"{found['again']}call"
    if found["path"]:
        return f"zoo.fit({found['argument']}={shlex.split(found['path'])[0]!r})"
    if (flag := found["flag"]) is None:
        return "an argument" if found["article"] else "argument"
    if flag.rpartition(".")[2] == "help":
        return "its help()"
    return flag if "." in flag else f"`{flag}`"


def _as_call(command: str, flags: list[str]) -> str | None:
    """A command with values, or with no function of its name, stays a command."""
    if command not in zoo.__all__ or not all(re.fullmatch(r"--\w+", flag) for flag in flags):
        return None
    return f"`zoo.{command}({', '.join(f'{flag[2:]}=...' for flag in flags)})`"

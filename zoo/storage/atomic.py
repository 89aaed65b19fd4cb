"""Replace a file in one step, so that a kill or a full disk leaves the old one whole."""

import errno
import os
import secrets
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Held(PermissionError):
    """The folder is writable but the file is not, as when a spreadsheet on Windows has it open."""


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    path = Path(path)
    # A sibling is on the same file system. It keeps the suffix, which some writers insist on.
    temporary = path.with_name(f".{path.stem[:100]}.{secrets.token_hex(4)}.partial{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        try:
            temporary.replace(path)
        except PermissionError as error:
            raise Held(
                f"Cannot replace {path}. If another program has it open, close it there."
            ) from error
    except OSError as error:
        if error.errno in _NO_SPACE:
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: str | Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def refresh(path: Path, write: Callable[[Path], None]) -> None:
    """Write a table that users watch. While it is held, it goes to NAME.new.SUFFIX instead."""
    spare = path.with_suffix(f".new{path.suffix}")
    try:
        write(path)
    except Held as error:
        instead = f"The current table is in {spare.name}."
        try:
            write(spare)
        except Held:
            instead = f"Nor can {spare.name} be replaced, so both are out of date."
        warnings.warn(f"{error} {instead}", stacklevel=1)
    else:
        with suppress(PermissionError):
            spare.unlink(missing_ok=True)


def out_of_space(error: BaseException | None) -> bool:
    """Whether a full disk or quota lies behind `error`, whichever library has reworded it."""
    if error is None:
        return False
    signs = [*map(os.strerror, _NO_SPACE), "database or disk is full"]
    return (
        getattr(error, "errno", None) in _NO_SPACE
        # SQLite has no other word for a quota.
        or getattr(error, "sqlite_errorname", None) == "SQLITE_IOERR_WRITE"
        or any(sign in str(error) for sign in signs)
        or out_of_space(error.__cause__ or error.__context__)
    )

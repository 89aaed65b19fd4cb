"""Which files are a run's, benchmark's, study's or search's own, and the lock on their folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from datamodules.errors import UsageError

LOCK = ".lock"
#: What training writes, in the order in which a new set replaces an old one.
RUN_FILES = ("best.ckpt", "last.ckpt", "config.yaml", "metrics.csv", "result.json")
#: The model that a fine-tuned run started from.
START = "start.ckpt"
_OF_A_RUN = (*RUN_FILES, START, "diagnostics.json", "failure.json", "report.html")
_SUMMARIES = ("summary.csv", "summary.md", "summary.tex", "details.tex", "comparisons.csv")


class Kind(NamedTuple):
    """A folder with many runs. `marker` is the file that tells it, and `runs` their subfolder."""

    noun: str
    flag: str
    marker: str
    runs: str
    files: tuple[str, ...]


BENCHMARK = Kind(
    "benchmark", "--output", "bench.json", "runs", ("results.csv", *_SUMMARIES, "report.html")
)
STUDY = Kind("study", "--output", "study.db", "trials", ("trials.csv", "best.yaml"))
SEARCH = Kind("search", "--run_dir", "auto.json", "candidates", (*_OF_A_RUN, "leaderboard.csv"))
_KINDS = (BENCHMARK, STUDY, SEARCH)


def own_files(folder: Path) -> dict[str, str]:
    """The names that the zoo writes in this folder, now or later, each with whose it is."""
    present = {name for name in (*RUN_FILES, LOCK) if (folder / name).exists()}
    # A lone best.ckpt may have been copied anywhere, and a study's runs keep no checkpoint.
    is_run = present & {"last.ckpt", LOCK} or ("config.yaml" in present and len(present) > 1)
    owners = dict.fromkeys(_OF_A_RUN if is_run else (), "run")
    for kind in _KINDS:
        if (folder / kind.marker).exists():
            owners |= dict.fromkeys((kind.marker, *kind.files), kind.noun)
    return owners | {name.replace(".csv", ".new.csv"): noun for name, noun in owners.items()}


def manager_of(folder: Path) -> str | None:
    """Names the benchmark, study or search that may rewrite or delete what is in this folder."""
    folder = folder.resolve()
    for kind in _KINDS:
        homes = (
            each.parent for each in (folder, *folder.parents) if each.name.lower() == kind.runs
        )
        for home in (folder, *homes):
            if (home / kind.marker).exists():
                return f"the {kind.noun} in {home}"
    return None


@contextmanager
def holding(folder: Path, flag: str) -> Iterator[None]:
    """Make a folder, and keep every other command out of it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / LOCK, blocking=False).acquire()
    except OSError as error:
        busy = isinstance(error, Timeout)
        cause = "Another command is using" if busy else f"{error.strerror}: cannot use"
        raise UsageError(f"{cause} {folder}. Choose another {flag}.") from error
    with held:
        try:
            yield
        finally:
            # While it is still held, or the file might be the next command's by then.
            with suppress(OSError):
                (folder / LOCK).unlink()


def check_free(folder: Path, kind: Kind) -> None:
    """Refuse a folder that holds other files than an earlier attempt's."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{kind.flag} must be a folder, but {folder} is a file.")
    if (folder / kind.marker).exists():
        return
    if any(folder.glob("[!.]*")):
        raise UsageError(f"{folder} already holds other files. Choose an empty {kind.flag} folder.")
    if manager := manager_of(folder):
        raise UsageError(f"{folder} belongs to {manager}. Choose another {kind.flag}.")


@contextmanager
def claiming(folder: Path, kind: Kind) -> Iterator[None]:
    """Hold a folder that is empty, or of this kind already."""
    check_free(folder, kind)
    with holding(folder, kind.flag):
        check_free(folder, kind)  # Another command may have ended just now.
        yield

"""A run's folder, which no other run may use."""

import csv
import io
import itertools
import re
import shutil
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Self

from datamodules.errors import UsageError
from zoo.storage import checkpoint as checkpoints
from zoo.storage.atomic import refresh, write_text
from zoo.storage.folders import RUN_FILES, START, holding, manager_of
from zoo.storage.json_files import read_record
from zoo.storage.records import Result


class RunFolder:
    """A folder that this process holds until `release`. Only the first process has one."""

    def __init__(self, path: Path, resumed: bool = False) -> None:
        self.path, self.resumed, self._created = path, resumed, not path.exists()
        self._lock = ExitStack()
        self._lock.enter_context(holding(path, "--run_dir"))
        if not resumed and any((path / name).exists() for name in RUN_FILES):
            self.release()
            raise UsageError(
                f"{path} holds a run already. Choose another --run_dir, or resume that run with "
                f"`zoo fit --ckpt_path {path}`."
            )
        for leftover in path.glob(".*.partial.*"):
            leftover.unlink()

    @classmethod
    def claim(
        cls, run_id: str, source: Path | None, run_dir: str | None, stem: Path, managed: bool
    ) -> Self:
        """The folder whose last checkpoint is being resumed, the one asked for, or a new one.

        Args:
            source: The checkpoint that the run resumes from.
            stem: What a new folder's path begins with.
            managed: Whether a benchmark, study or search asks, and so may use its own folder.
        """
        asked = Path(run_dir).expanduser() if run_dir else None
        if source is not None:
            home = source.parent
            elsewhere = asked is not None and asked.resolve() != home.resolve()
            is_its = managed or (not manager_of(home) and _is_of(home, run_id))
            if source.name == "last.ckpt" and is_its and not elsewhere:
                return cls(home, resumed=True)
        if not managed and (manager := manager_of(asked or stem.parent)):
            raise UsageError(
                f"{asked or stem.parent} belongs to {manager}. Choose another --run_dir."
            )
        if asked is not None:
            return cls(asked)
        root, name = stem.parent, f"{stem.name}-{_now()}"
        for number in itertools.count(1):
            path = root / (name if number == 1 else f"{name}-{number}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                if root.is_dir():
                    continue
            except OSError:
                pass  # The constructor meets the same error, and reports it.
            break
        folder = cls(path)
        folder._created = True
        return folder

    def write_metrics(self, history: list[dict[str, float]]) -> None:
        text = io.StringIO()
        columns = dict.fromkeys(["epoch", *(name for row in history for name in row)])
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(history)
        refresh(self.path / "metrics.csv", lambda path: write_text(path, text.getvalue()))

    def release(self) -> None:
        self._lock.close()

    def discard(self) -> None:
        """Remove what a run that never trained has left."""
        if self._created:
            shutil.rmtree(self.path, ignore_errors=True)
        elif not self.resumed:
            for name in (*RUN_FILES, START):
                (self.path / name).unlink(missing_ok=True)


def _now() -> str:
    return datetime.now().strftime("%Y%m%d-%H%M%S")


def _is_of(path: Path, run_id: str) -> bool:
    """Whether nobody else has files in `path`, as they might when a checkpoint was copied in."""
    result, best = path / "result.json", path / "best.ckpt"
    for name, sign in (("config.yaml", rb"(?m)^format_version:"), ("metrics.csv", rb"^\W*epoch\b")):
        if (path / name).is_file() and not re.search(sign, (path / name).read_bytes()):
            return False
    try:
        if result.exists():
            return read_record(Result, result)["run_id"] == run_id
        return not best.exists() or checkpoints.read(best)["run"]["id"] == run_id
    except (UsageError, KeyError):
        return False

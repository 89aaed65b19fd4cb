"""`zoo.report`."""

import os
from pathlib import Path

from zoo.api.keywords import as_flags, output_file
from zoo.config.python_messages import in_python
from zoo.reports.page import write_report
from zoo.runs.finished import Run
from zoo.runs.library_noise import without_noise


@in_python()
@without_noise()
def report(
    folder: str | os.PathLike, *, output: str | os.PathLike | None = None, safe: bool = True
) -> Path:
    """Write report.html in a folder, as `zoo report` does, and return its path.

    Args:
        folder: A run's or a benchmark's folder, or what `zoo.fit` or `zoo.auto` returned.
        output: An .html file to write in its place.
        safe: Refuse someone else's run if it names any class but the registered ones.
    """
    data = folder.data if isinstance(folder, Run) else None
    return write_report(Path(folder).expanduser(), output_file(output), safe, as_flags(data=data))

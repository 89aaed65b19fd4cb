"""`zoo report`: one HTML page for a run or a benchmark."""

from pathlib import Path

from datamodules.errors import UsageError
from zoo.cli.parser import Parser


def main(args: list[str]) -> None:
    parser = Parser("zoo report", description="Write report.html in a run or benchmark folder.")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_safe()
    options = parser.parse_args(args)
    folder = options.folder
    is_run = any((folder / name).is_file() for name in ("result.json", "metrics.csv"))
    is_benchmark = (folder / "results.csv").is_file() and not is_run
    if not (is_run or is_benchmark):
        raise UsageError(
            f"{folder} is neither a run's folder (with result.json or metrics.csv) "
            "nor a benchmark's (with results.csv)."
        )

    from zoo.reports import page
    from zoo.storage.atomic import write_text

    html = (page.of_benchmark if is_benchmark else page.of_run)(folder, options.safe)
    write_text(folder / "report.html", html)
    print(f"Wrote {folder / 'report.html'}.")

"""`zoo report`: one HTML page for a run or a benchmark."""

from pathlib import Path

from zoo.cli.parser import Parser


def main(args: list[str]) -> None:
    parser = Parser("zoo report", description="Write report.html in a run or benchmark folder.")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--output", type=Path, help="an .html file to write in its place")
    parser.add_safe()
    options = parser.parse_args(args)

    from zoo.reports.page import write_report

    write_report(options.folder, options.output, options.safe)

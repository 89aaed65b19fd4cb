"""The flags that the experiments share. Any flag that is not theirs is `zoo fit`'s."""

from argparse import Namespace
from pathlib import Path

from zoo.cli.parser import Parser


def parser_for(command: str, description: str) -> Parser:
    parser = Parser(
        f"zoo {command}",
        description=description,
        epilog="Any other flag of `zoo fit` applies to every run. Repeat the command to resume.",
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    add_workers(parser)
    return parser


def add_workers(parser: Parser) -> None:
    parser.add_argument(
        "--devices", nargs="+", metavar="D", help="a count, or names: cpu, mps, cuda:0, cuda:1"
    )
    parser.add_argument(
        "--workers", type=int, metavar="N", help="processes in all (default: one per device)"
    )
    parser.add_argument("--cluster", metavar="ADDRESS", help="train on a Dask scheduler's workers")


def parse(parser: Parser, args: list[str]) -> tuple[Namespace, list[str]]:
    """The command's own options, and the remaining flags with their values."""
    # parse_known_args would take `--model.hidden=[8, 8]`, which holds a space, for a value.
    own: list[str] = []
    others: list[str] = []
    target = own
    for word in args:
        if word.startswith("--") or word == "-h":
            target = own if word.partition("=")[0] in (*parser.flags, "-h") else others
        target.append(word)
    return parser.parse_args(own), others

"""An argparse parser that reports mistakes as the rest of the CLI does."""

import argparse
from itertools import pairwise
from typing import Any, NoReturn

from datamodules.errors import UsageError, did_you_mean
from zoo.config import unknown_flags
from zoo.config.flags import is_safe


def checkpoint_parser(command: str, description: str, on_data: bool = True) -> "Parser":
    epilog = "--data and --data.* choose another graph, and --trainer.* the devices."
    parser = Parser(f"zoo {command}", description=description, epilog=epilog if on_data else None)
    parser.add_argument("--ckpt_path", required=True, help="a checkpoint, or a run's folder")
    parser.add_safe()
    return parser


class Parser(argparse.ArgumentParser):
    """Raises `UsageError`, offers the closest flag, and takes no abbreviations."""

    def __init__(self, prog: str, **kwargs: Any) -> None:
        super().__init__(prog, allow_abbrev=False, **kwargs)

    @property
    def flags(self) -> list[str]:
        return [flag for flag in self._option_string_actions if flag.startswith("--")]

    def add_safe(self) -> None:
        about = "false builds the unregistered classes that someone else's run names"
        self.add_argument("--safe", default="true", metavar="BOOL", help=about)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """`--safe` stays among the other flags, so that no command can forget to pass it on."""
        options, rest = self._parse(args, namespace)
        return options, rest if vars(options).pop("safe", True) else [*rest, "--safe=false"]

    def _parse(self, args: list[str], namespace: Any) -> Any:
        unknown_flags.offer(self.flags)
        # `--safe` may stand alone, even before a folder's name.
        words = [
            "--safe=true" if word == "--safe" and after.lower() not in ("true", "false") else word
            for word, after in pairwise([*args, ""])
        ]
        options, rest = super().parse_known_args(words, namespace)
        if "safe" in options:
            options.safe = is_safe(options.safe)
        return options, rest

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        options, rest = self._parse(args, namespace)
        if rest and rest[0].startswith("-"):
            flag = rest[0].partition("=")[0]
            hint = unknown_flags.hint(flag.lstrip("-"), ()) or did_you_mean(flag, self.flags)
            raise UsageError(f"There is no flag {flag}. {hint}")
        if rest:
            self.error(f"unexpected argument {rest[0]!r}")
        return options

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

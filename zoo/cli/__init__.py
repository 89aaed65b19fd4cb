"""The `zoo` command. Each command is a module here, with `main(args)`, imported when named."""

from zoo.cli.dispatch import main

__all__ = ["main"]

"""`zoo validate`: score a checkpoint."""

from zoo.cli.scoring import score


def main(args: list[str]) -> None:
    score("validate", "val", args)

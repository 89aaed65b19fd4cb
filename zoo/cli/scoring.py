"""What `zoo validate` and `zoo test` share."""

from pathlib import Path

from zoo.cli.parser import checkpoint_parser
from zoo.runs.libraries import load_libraries


def score(command: str, stage: str, args: list[str]) -> None:
    split = "validation" if stage == "val" else "test"
    parser = checkpoint_parser(command, f"Score a checkpoint on the {split} split.")
    parser.add_argument("--output", type=Path, help="a .json file, laid out like result.json")
    options, rest = parser.parse_known_args(args)
    load_libraries()

    from zoo.runs.scoring import show_scores

    show_scores(["--ckpt_path", options.ckpt_path, *rest], stage, options.output)

"""`zoo export`: a checkpoint as a file that runs without this package."""

from pathlib import Path

from zoo.cli.parser import checkpoint_parser
from zoo.runs.libraries import load_libraries


def main(args: list[str]) -> None:
    parser = checkpoint_parser("export", "Write a model for any node and edge count.", False)
    parser.add_argument("--output", required=True, type=Path, help="a .pt2 or .onnx file")
    options = parser.parse_args(args)
    load_libraries()

    from zoo.checkpoint import load
    from zoo.export.files import CHECKED_SIZES, check_destination, export
    from zoo.outputs.destinations import check_spares
    from zoo.runs.inputs import stored_inputs
    from zoo.storage.checkpoint import locate, read

    check_destination(options.output)
    file = locate(options.ckpt_path)
    check_spares(options.output, [file, *stored_inputs(read(file))])
    description = export(load(options.ckpt_path, options.safe), options.output)
    print(f"Wrote {options.output}. It matches the checkpoint on {len(CHECKED_SIZES)} test graphs.")
    for side, tensors in (("input", description["inputs"]), ("output", description["output"])):
        for name, form in tensors.items():
            print(f"  {side:<8}{name:<15}{form}")
    if description["preprocessing"]:
        print("The file does not read tables: x must hold the encoded features.")

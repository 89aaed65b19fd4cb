"""`zoo export`: a checkpoint as a file that runs without this package."""

from pathlib import Path

from datamodules.errors import UsageError
from zoo.cli.parser import checkpoint_parser
from zoo.config.flags import split, take_safe
from zoo.runs.libraries import load_libraries


def main(args: list[str]) -> None:
    parser = checkpoint_parser("export", "Write a model as a file that runs without the zoo.")
    parser.add_argument("--output", required=True, type=Path, help="a .pt2 or .onnx file")
    options, rest = parser.parse_known_args(args)
    load_libraries()

    from zoo.checkpoint import load
    from zoo.export.files import CHECKED_SIZES, check_destination, export
    from zoo.export.lookups import needs_data
    from zoo.outputs.destinations import check_spares
    from zoo.runs.inputs import stored_inputs
    from zoo.runs.restored import restore
    from zoo.storage.checkpoint import locate, read

    check_destination(options.output)
    file = locate(options.ckpt_path)
    check_spares(options.output, [file, *stored_inputs(read(file))])
    flags, predictor = split(rest), None
    model = load(options.ckpt_path, take_safe(flags))
    if needs_data(model):
        predictor = restore(
            ["--ckpt_path", options.ckpt_path, *rest], options.output, predicts=True
        )
    elif flags:
        raise UsageError(f"This model exports without data, so --{flags[0].key} does not apply.")
    description = export(model, options.output, predictor)
    print(f"Wrote {options.output}. It matches the checkpoint on {len(CHECKED_SIZES)} test inputs.")
    for side, tensors in (("input", description["inputs"]), ("output", description["output"])):
        for name, form in tensors.items():
            print(f"  {side:<8}{name:<15}{form}")
    if "labelled_ids" in description:
        print("labelled holds each node's place in labelled_ids of the file's zoo.json, or -1.")
    if "node_ids" in description:
        print("A node's number is its place in node_ids of the file's zoo.json.")
    elif description["preprocessing"]:
        print("The file does not read tables: x must hold the encoded features.")

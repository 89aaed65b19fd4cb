"""`zoo serve`: a checkpoint's predictions over HTTP."""

from zoo.cli.parser import checkpoint_parser
from zoo.runs.libraries import load_libraries
from zoo.serving import HOST, MAX_BYTES, PORT, TOKEN


def main(args: list[str]) -> None:
    parser = checkpoint_parser("serve", "Answer requests for predictions over HTTP.")
    add = parser.add_argument
    add("--host", default=HOST, help=f"any but {HOST} needs a secret in {TOKEN}")
    add("--port", type=int, default=PORT, help=f"by default {PORT}; 0 takes a free one")
    add("--at", metavar="DATE", help="a question's time; by default just after the latest row")
    add("--max_bytes", type=int, default=MAX_BYTES, metavar="N", help="the largest request")
    add("--max_rows", type=int, metavar="N", help="the most ids, or rows of a table, in a request")
    add("--max_neighbourhood", type=int, metavar="N", help="the most edges or rows behind one")
    options, rest = parser.parse_known_args(args)
    load_libraries()

    from datamodules.tables.intake import Limits
    from zoo.serving.server import Server

    flags = ["--ckpt_path", options.ckpt_path, *rest, *[f"--at={options.at}"] * bool(options.at)]
    given = {"rows": options.max_rows, "neighbourhood": options.max_neighbourhood}
    limits = Limits(**{name: value for name, value in given.items() if value is not None})
    Server(flags, options.host, options.port, limits, options.max_bytes).wait()

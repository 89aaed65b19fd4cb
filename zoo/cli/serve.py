"""`zoo serve`: a checkpoint's predictions over HTTP."""

import ctypes
import os
import platform

from zoo.cli.parser import checkpoint_parser
from zoo.runs.libraries import load_libraries
from zoo.serving import HOST, MAX_BYTES, PORT, TOKEN

_M_ARENA_MAX = -8  # From glibc's malloc.h.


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
    _use_one_heap()
    load_libraries()

    from datamodules.tables.intake import Limits
    from zoo.serving.server import Server

    flags = ["--ckpt_path", options.ckpt_path, *rest, *[f"--at={options.at}"] * bool(options.at)]
    given = {"rows": options.max_rows, "neighbourhood": options.max_neighbourhood}
    limits = Limits(**{name: value for name, value in given.items() if value is not None})
    Server(flags, options.host, options.port, limits, options.max_bytes).wait()


def _use_one_heap() -> None:
    """Allocators keep freed memory for each thread, so the server would grow with each reload."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)

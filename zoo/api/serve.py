"""`zoo.serve`."""

import os
from datetime import date
from typing import Any

from datamodules.tables.intake import Limits
from zoo.api.keywords import checkpoint_flags
from zoo.config.python_messages import in_python
from zoo.runs.library_noise import without_noise
from zoo.serving import HOST, MAX_BYTES, PORT
from zoo.serving.server import Server


def serve(
    ckpt_path: str | os.PathLike,
    data: Any = None,
    *,
    host: str = HOST,
    port: int = PORT,
    at: str | float | date | None = None,
    max_bytes: int = MAX_BYTES,
    max_rows: int = Limits.rows,
    max_neighbourhood: int = Limits.neighbourhood,
    wait: bool = True,
    safe: bool = True,
    **settings: Any,
) -> Server:
    """Answer requests for a checkpoint's predictions over HTTP, as `zoo serve` does.

    Args:
        ckpt_path: A checkpoint, a run folder, or what `zoo.fit` returned.
        data: Another graph, as `zoo.predict` takes it.
        host: Any address but 127.0.0.1 needs a secret in the environment, as ZOO_SERVE_TOKEN.
        port: 0 takes a free one.
        at: For a question, the time of the predictions. By default just after the latest row.
        max_bytes: The largest request.
        max_rows: The most ids, or rows of one table, in a request.
        max_neighbourhood: The most edges or linked rows that one answer may depend on.
        wait: Serve until interrupted. Otherwise return the running server, which has a `url`,
            `reload()` and `stop()`.
        safe: Refuse someone else's checkpoint if it names any class but the registered ones.
        settings: Any other flag of `zoo predict`, such as `trainer={"accelerator": "cpu"}`.
    """
    with in_python(), without_noise():
        flags = checkpoint_flags(ckpt_path, data, at, safe=safe, **settings)
        server = Server(flags, host, port, Limits(max_rows, max_neighbourhood), max_bytes)
    if wait:
        server.wait()
    return server

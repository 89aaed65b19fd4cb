"""The run that is being served, and its replacement by a newer one."""

import ctypes
import gc
import platform
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from datamodules.errors import UsageError
from datamodules.storage.addresses import scrubbed
from datamodules.tables.intake import Limits
from zoo.config.flags import Flag, split, take_value
from zoo.config.python_messages import errors_in_python
from zoo.outputs.links import DEFAULT_TOP_K
from zoo.runs.library_noise import without_noise
from zoo.runs.predicting import load_responder
from zoo.storage.checkpoint import locate

PREDICT, TOP_K = "/predict", "/top_k"
# How long a reload waits for the old run's last requests, so that it can free that run.
_DRAIN_SECONDS = 10


class Example(NamedTuple):
    request: dict[str, Any]
    predictions: list[dict[str, Any]]


class Loaded:
    """Attributes:
    examples: For each path that this model answers, requests that have worked.
    """

    def __init__(self, args: Sequence[str | Flag], limits: Limits) -> None:
        flags = split(args)
        # A link may be turned to another run at any time, and the name must be that of this one.
        file = locate(str(take_value(flags, "ckpt_path"))).resolve()
        self.responder = load_responder([Flag("ckpt_path", str(file)), *flags], limits)
        self.facts = {
            "run": str(file.parent if file.name == "best.ckpt" else file),
            "model": self.responder.model.shown_name,
            "data_date": self.responder.intake.date(),
            "loaded": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        self.examples = self._tried()

    def answer(self, path: str, request: Mapping[str, Any]) -> list[dict[str, Any]]:
        if path == TOP_K:
            request = {"top_k": DEFAULT_TOP_K} | {
                "top_k" if name == "k" else name: x for name, x in request.items() if x is not None
            }
        with errors_in_python():
            return self.responder.answer(request).to_pylist()

    def _tried(self) -> dict[str, list[Example]]:
        """This also does the work that would make the first request slow."""
        inputs = _plain(self.responder.inputs())
        requests = [{name: inputs.pop(name)} for name in ("ids", "pairs") if name in inputs]
        found, refusals = dict[str, list[Example]](), []
        for request in filter(None, [*requests, inputs]):
            for path, body in ((PREDICT, request), (TOP_K, request | {"k": 3})):
                try:
                    example = Example(body, self.answer(path, body))
                except UsageError as error:
                    refusals.append(str(error))
                else:
                    found.setdefault(path, []).append(example)
        if not found:
            raise UsageError(f"This run answers no request. {refusals[0]}")
        return found


class Service:
    """Attributes:
    current: A request reads it once, and so is answered by one run from start to end.
    failure: Why the latest reload failed, if it did.
    """

    def __init__(self, flags: Sequence[str | Flag], limits: Limits) -> None:
        self.flags, self.limits, self._reloading = flags, limits, threading.Lock()
        self.current = Loaded(flags, limits)
        self.failure: str | None = None

    def reload(self) -> None:
        """Read the run and its data again. If either is broken, raise and keep the old."""
        with self._reloading:
            old = weakref.ref(self.current)
            try:
                with without_noise():
                    self.current, self.failure = Loaded(self.flags, self.limits), None
            except Exception as error:
                cause = str(error) if isinstance(error, UsageError) else repr(error)
                self.failure = f"The reload failed, so nothing has changed. {scrubbed(cause)}"
            deadline = time.monotonic() + _DRAIN_SECONDS
            while not self.failure and old() and time.monotonic() < deadline:
                time.sleep(0.05)
            _return_memory()
            if self.failure:
                raise UsageError(self.failure)


def _return_memory() -> None:
    gc.collect()  # A model and its Trainer refer to each other.
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":  # It would keep what the old run has freed.
        ctypes.CDLL(None).malloc_trim(0)


def _plain(value: Any) -> Any:
    """As JSON would hold it."""
    if isinstance(value, pd.DataFrame):
        return pa.Table.from_pandas(value, preserve_index=False).to_pylist()
    return {key: _plain(each) for key, each in value.items()} if isinstance(value, dict) else value

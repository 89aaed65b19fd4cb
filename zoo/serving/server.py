"""Starts uvicorn, and turns signals into a reload or an orderly stop."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec

from datamodules.errors import UsageError, check_range
from datamodules.tables.intake import Limits
from zoo.config.flags import Flag
from zoo.errors import RunFailed
from zoo.runs import signals
from zoo.serving import HOST, TOKEN
from zoo.serving.service import Service

# How long a stop waits for the requests that are under way.
_GRACE_SECONDS = 60


class Server:
    """It answers from a thread of its own, until `stop` or the end of a `with` block.

    Attributes:
        url: Where it answers.
    """

    def __init__(
        self, flags: Sequence[str | Flag], host: str, port: int, limits: Limits, max_bytes: int
    ) -> None:
        host, token = HOST if host == "localhost" else host, os.environ.get(TOKEN, "").strip()
        if host != HOST and not token:
            raise UsageError(
                f"On any address but {HOST}, the server needs a secret that its clients must "
                f"send. Put one in the environment variable {TOKEN}, or leave --host out."
            )
        check_range("--port", port, at_least=0, at_most=65535)
        check_range("--max_bytes", max_bytes, at_least=1)
        if not all(map(find_spec, ("fastapi", "prometheus_client", "uvicorn"))):
            raise UsageError("The server needs an extra: pip install 'gnn-zoo[serve]'.")
        import uvicorn

        from zoo.serving.app import make_app

        with ExitStack() as unless_started:
            listener = unless_started.enter_context(_listener(host, port))
            self._service = Service(flags, limits)
            app = make_app(self._service, token, max_bytes)
            config = uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
            unless_started.pop_all()
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._uvicorn.run, args=([listener],), daemon=True)
        self._thread.start()

    def reload(self) -> None:
        """Read the run and its data again. If either is broken, raise and keep the old."""
        self._service.reload()

    def stop(self) -> None:
        """Take no more requests, and finish those that are under way."""
        self._uvicorn.should_exit = True
        self._thread.join()

    def wait(self) -> None:
        """Serve until Ctrl-C or SIGTERM, and reload at SIGHUP."""
        hangups: list[int] = []
        with signals.handling(), ExitStack() as stack, self:
            if hasattr(signal, "SIGHUP") and threading.current_thread() is threading.main_thread():
                former = signal.signal(signal.SIGHUP, lambda number, _: hangups.append(number))
                stack.callback(signal.signal, signal.SIGHUP, former)
            self._announce()
            while self._thread.is_alive():
                time.sleep(0.1)
                if hangups:
                    hangups.clear()
                    try:
                        self.reload()
                        self._announce()
                    except UsageError as error:
                        print(f"zoo: warning: {error}", file=sys.stderr)
        raise RunFailed("The server has stopped.")

    def _announce(self) -> None:
        current = self._service.current
        serving = f"Serving {current.facts['run']} at {self.url}, described at {self.url}/docs"
        print(*current.responder.intake.notes, serving, sep="\n", flush=True)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _listener(host: str, port: int) -> socket.socket:
    """It is opened before the run is read, so that a wrong address is refused at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(f"Cannot listen: {error.strerror}. Check --host and --port.") from None
    # asyncio sets this only on its own sockets. Without it, each answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener

"""Tells this user's own checkpoints from a stranger's, by a secret that never leaves the machine.

The signature covers all that decides which classes are built, and with what. So it is worth
nothing on another checkpoint, or on this one with other settings.
"""

import hmac
import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

_KEY_BYTES = 32


def signature(checkpoint: Mapping[str, Any]) -> str:
    signed = [checkpoint.get(key) for key in ("providers", "hyper_parameters", "config")]
    spec = checkpoint.get("graph_spec")
    signed.append(spec.get("task") if isinstance(spec, Mapping) else None)
    # Not in the cache, which several users may share.
    usual = platformdirs.user_data_path("gnn-zoo") / "signing.key"
    key = _key(Path(os.environ.get("ZOO_KEY_FILE") or usual).expanduser().absolute())
    return hmac.new(key, ascii(signed).encode(), "sha256").hexdigest()


def is_own(checkpoint: Mapping[str, Any]) -> bool:
    """Ask this of a checkpoint as it was stored, before any upgrade."""
    found = ascii(checkpoint.get("signature"))
    return hmac.compare_digest(found, ascii(signature(checkpoint)))


@cache
def _key(path: Path) -> bytes:
    """Where no key can be kept, one lasts for this process."""
    key = secrets.token_hex(_KEY_BYTES).encode()
    with suppress(OSError):
        if not (path.exists() and path.stat().st_size):
            path.parent.mkdir(parents=True, exist_ok=True)
            # The processes of a first job must all come to one key.
            with FileLock(f"{path}.lock"), open(path, "ab", opener=_private) as file:
                file.write(b"" if file.tell() else key)
        if len(stored := path.read_bytes()) >= _KEY_BYTES:
            return stored
    return key


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)

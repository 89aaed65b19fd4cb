"""Verified copies of upstream's files, named `<source>/<path in that repository>`."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from datamodules.errors import UsageError
from datamodules.storage.cache import download_place, locked, writing

_UPSTREAM = "https://raw.githubusercontent.com"
_COMMITS = {
    "planetoid": "kimiyoung/planetoid/af6abf468a772cc055bec88c52e4d6f51b7c37e3",
    "geom-gcn": "graphdml-uiuc-jlu/geom-gcn/f1fc0d14b3b019c562737240d06ec83b07d16a8f",
    "MUSAE": "benedekrozemberczki/MUSAE/5f901232957b6c9985d750aac48cda39a4b24285",
    "heterophilous-graphs": (
        "yandex-research/heterophilous-graphs/a431395582e929d88271309716bea4fe24ce6318"
    ),
}
_RETRIES = 2
_TIMEOUT_SECONDS = (3, 8)  # To connect, and between bytes.


class _Unavailable(Exception):
    """A failure that another try would not mend. pooch retries on `ValueError`, so this is none."""


def fetch(names: Iterable[str]) -> None:
    """Put these files in the cache."""
    for name in names:
        verified_bytes(name)


def verified_bytes(name: str) -> bytes:
    """The file's content, fetched if the cache lacks it or holds a damaged copy.

    The bytes that are returned are the very ones that were checked, so they are safe to unpickle.
    """
    path = download_place("downloads", name)
    content = _cached(name, path)
    if content is None:
        with locked(path), writing():
            # Another process may have fetched it while this one waited.
            content = _cached(name, path) or _download(name, path)
    return content


def upstream_url(name: str) -> str:
    source, _, path = name.partition("/")
    return f"{_UPSTREAM}/{_COMMITS[source]}/{path}"


@cache
def checksums() -> dict[str, str]:
    lines = resources.files(__package__).joinpath("checksums.txt").read_text().splitlines()
    return dict(line.split() for line in lines)


def _matches(name: str, content: bytes) -> bool:
    algorithm, _, expected = checksums()[name].partition(":")
    if algorithm == "git-blob-sha1":
        algorithm, content = "sha1", b"blob %d\0" % len(content) + content
    return hashlib.new(algorithm, content).hexdigest() == expected


def _cached(name: str, path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content if _matches(name, content) else None


def _download(name: str, path: Path) -> bytes:
    import pooch
    import requests

    mirror = os.environ.get("ZOO_DATA_MIRROR", "")
    if mirror.startswith("file://"):
        mirror = url2pathname(urlsplit(mirror).path)
    is_folder = bool(mirror) and not mirror.lower().startswith(("http://", "https://"))
    origin = f"{mirror.rstrip('/')}/{name}" if mirror else upstream_url(name)
    content = b""

    def transfer(origin: str, temporary: str, _: Any) -> None:
        nonlocal content
        (_copy if is_folder else _stream)(origin, temporary)
        content = Path(temporary).read_bytes()
        if not _matches(name, content):
            raise (_Unavailable if is_folder else ValueError)("its checksum is wrong")
        # Temporary files are private, but a cache may be shared.
        Path(temporary).chmod(0o644)

    path.unlink(missing_ok=True)
    # pooch retries and renames. `transfer` verifies, because pooch knows no git blob hashes.
    fetcher = pooch.Pooch(path.parent, "", {path.name: None}, {path.name: origin}, _RETRIES)
    logger = pooch.get_logger()
    was_disabled, logger.disabled = logger.disabled, True
    try:
        fetcher.fetch(path.name, downloader=transfer)
    except (_Unavailable, ValueError, requests.RequestException) as error:
        cause = "the transfer broke off" if isinstance(error, OSError) else error
        remedy = (
            f"Check ZOO_DATA_MIRROR, or put {upstream_url(name)} there."
            if mirror
            else f"Without a network, set ZOO_DATA_MIRROR to a folder or URL that holds {name}."
        )
        raise UsageError(f"Cannot fetch {origin}: {cause}. {remedy}") from error
    finally:
        logger.disabled = was_disabled
    return content


def _copy(origin: str, temporary: str) -> None:
    try:
        content = Path(origin).expanduser().read_bytes()
    except OSError as error:
        raise _Unavailable(error.strerror) from error
    Path(temporary).write_bytes(content)


def _stream(url: str, temporary: str) -> None:
    import pooch
    import requests
    from tqdm import tqdm
    from urllib3.exceptions import MaxRetryError

    # pooch sets the real total, but ignores a bar whose total is 0.
    with tqdm(desc=url.rpartition("/")[2], total=1, unit="B", unit_scale=True, leave=False) as bar:
        get = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS)
        try:
            get(url, temporary, None)
        except requests.HTTPError as error:
            status = error.response.status_code
            passing = status == 429 or status >= 500
            raise (ValueError if passing else _Unavailable)(f"HTTP status {status}") from error
        except requests.exceptions.SSLError as error:
            raise _Unavailable("the TLS handshake failed") from error
        except requests.Timeout as error:
            raise _Unavailable("the server does not answer") from error
        except requests.exceptions.InvalidURL as error:
            raise _Unavailable("the URL is not valid") from error
        except requests.ConnectionError as error:
            # A connection that was never made arrives wrapped so. One that broke is tried again.
            if error.args and isinstance(error.args[0], MaxRetryError):
                raise _Unavailable("no connection") from error
            raise

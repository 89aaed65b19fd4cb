import hashlib
import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from datamodules import Cora, UsageError
from datamodules.storage import download

NAME = "planetoid/data/sample"
CONTENT = bytes(range(256)) * 1000


@pytest.fixture(autouse=True)
def cached(tmp_path, monkeypatch):
    """Where the sample lands, in a cache of this test's own."""
    monkeypatch.setenv("ZOO_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("ZOO_DATA_MIRROR", str(tmp_path / "mirror"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setitem(download.checksums(), NAME, f"sha256:{hashlib.sha256(CONTENT).hexdigest()}")
    monkeypatch.setattr(time, "sleep", lambda _: None)
    return tmp_path / "cache" / "downloads" / NAME


@pytest.fixture
def server(monkeypatch):
    """A mirror that answers as `script` says, and properly once that runs out."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests.append(self.path)
            act = httpd.script.pop(0) if httpd.script else "whole"
            if act == "silent":
                done.wait()
            elif act != "hang up":
                self.send_response(act if isinstance(act, int) else 200)
                self.send_header("Content-Length", str(len(CONTENT)))
                self.end_headers()
                self.wfile.write({"cut": CONTENT[:99], "wrong": CONTENT[::-1]}.get(act, CONTENT))

        def log_message(self, *_):
            pass

    done = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests, httpd.script = [], []
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        monkeypatch.setenv("ZOO_DATA_MIRROR", f"{httpd.url}/mirror/")
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        done.set()
        httpd.shutdown()


def put_in_mirror(name, content):
    path = Path("mirror", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def leftovers(cached):
    return [file.name for file in cached.parent.iterdir() if file.suffix != ".lock"]


def test_downloads_once_with_a_progress_bar(server, cached, capsys):
    assert download.verified_bytes(NAME) == download.verified_bytes(NAME) == CONTENT
    assert server.requests == [f"/mirror/{NAME}"]
    assert leftovers(cached) == ["sample"]
    assert "sample:" in capsys.readouterr().err


def test_without_a_mirror_the_url_names_a_commit(server, monkeypatch):
    monkeypatch.delenv("ZOO_DATA_MIRROR")
    monkeypatch.setattr(download, "_UPSTREAM", server.url)
    download.fetch([NAME])
    commit = "af6abf468a772cc055bec88c52e4d6f51b7c37e3"
    assert server.requests == [f"/kimiyoung/planetoid/{commit}/data/sample"]


@pytest.mark.parametrize("fault", ["cut", "wrong", "hang up", 503, 429])
def test_a_passing_fault_is_retried(server, fault):
    server.script = [fault, fault]
    assert download.verified_bytes(NAME) == CONTENT
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("fault", "tries", "cause"),
    [("cut", 3, "broke off"), ("wrong", 3, "checksum"), (404, 1, "404"), ("silent", 1, "answer")],
)
def test_a_lasting_fault_leaves_no_file(server, cached, monkeypatch, fault, tries, cause):
    if fault == "silent":
        monkeypatch.setattr(download, "_TIMEOUT_SECONDS", (3, 0.5))
    server.script = [fault] * 5
    with pytest.raises(UsageError, match=cause):
        download.fetch([NAME])
    assert len(server.requests) == tries
    assert leftovers(cached) == []


def test_offline_fails_without_retrying_and_names_the_mirror(monkeypatch):
    monkeypatch.delenv("ZOO_DATA_MIRROR")
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("retried"))
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        port = not_listening.getsockname()[1]
        monkeypatch.setattr(download, "_UPSTREAM", f"http://127.0.0.1:{port}")
        with pytest.raises(UsageError, match=r"no connection.*set ZOO_DATA_MIRROR"):
            Cora().prepare_data()


def test_racing_readers_share_one_download(server):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(download.verified_bytes, [NAME] * 4)) == [CONTENT] * 4
    assert len(server.requests) == 1


@pytest.mark.parametrize("as_url", [False, True])
def test_a_cut_file_in_the_cache_is_fetched_again(cached, monkeypatch, as_url):
    put_in_mirror(NAME, CONTENT)
    if as_url:
        monkeypatch.setenv("ZOO_DATA_MIRROR", Path("mirror").resolve().as_uri())
    download.fetch([NAME])
    cached.write_bytes(CONTENT[:500])
    assert download.verified_bytes(NAME) == cached.read_bytes() == CONTENT


def test_a_file_missing_from_the_mirror_is_named_with_its_origin():
    with pytest.raises(UsageError, match=rf"{NAME}: No such file.*kimiyoung/planetoid"):
        download.fetch([NAME])


def test_unverified_bytes_are_never_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    name = "planetoid/data/ind.cora.allx"
    put_in_mirror(name, pickle.dumps(Marker()))
    put_in_mirror(f"../cache/downloads/{name}", pickle.dumps(Marker()))
    with pytest.raises(UsageError, match="checksum"):
        Cora().read()
    assert not (tmp_path / "unpickled").exists()


def test_a_git_blob_hash_verifies_too(monkeypatch):
    # From `echo hello | git hash-object --stdin`.
    blob = "git-blob-sha1:ce013625030ba8dba906f756967f9e9ca394464a"
    monkeypatch.setitem(download.checksums(), NAME, blob)
    put_in_mirror(NAME, b"hello!\n")
    with pytest.raises(UsageError, match="checksum"):
        download.fetch([NAME])
    put_in_mirror(NAME, b"hello\n")
    assert download.verified_bytes(NAME) == b"hello\n"


def test_an_unwritable_cache_names_the_remedy(tmp_path):
    (tmp_path / "cache").write_text("a file, not a folder")
    with pytest.raises(UsageError, match="Set ZOO_DATA_DIR"):
        download.fetch([NAME])

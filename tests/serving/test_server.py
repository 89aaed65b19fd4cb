"""The real server on 127.0.0.1, against `zoo.predict`."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, STDOUT

import httpx
import hypothesis
import pandas as pd
import pytest
import schemathesis
from prometheus_client.parser import text_string_to_metric_families

import zoo
from zoo.serving import TOKEN

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXAMPLES = Path(__file__).parents[2] / "examples"
SMILES = [f"{'C' * length}{end}" for length in range(1, 11) for end in ("O", "N", "Cl")]
RUNS = {
    "nodes": (
        "GraphSAGE",
        {"edges": EXAMPLES / "churn/edges.csv", "nodes": EXAMPLES / "churn/nodes.csv"}
        | {"target": "churned", "ignore": "email"},
    ),
    "database": (
        "Trees",
        {"schema": EXAMPLES / "shop/orders.csv", "for_each": "customer_id", "within": "60d"}
        | {"target": "count(orders) > 0"},
    ),
    "molecules": ("GIN", {"class_path": "Molecules", "target": "y", "split": "random"}),
    "recommender": (
        "LightGCN",
        {"edges": EXAMPLES / "films/views.csv", "bipartite": True, "task": "ranking"},
    ),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    pd.DataFrame({"smiles": SMILES, "y": map(len, SMILES)}).to_csv(folder / "m.csv", index=False)
    for name, (model, data) in RUNS.items():
        data = data | ({"file": folder / "m.csv"} if name == "molecules" else {})
        zoo.fit(model, data, trainer={"max_epochs": 1}, run_dir=folder / name, quiet=True)
    return folder


def point(link, run):
    link.unlink(missing_ok=True)
    link.symlink_to(run)


@pytest.fixture(scope="module")
def serving(runs):
    """Gives the client of one server, after that has been reloaded with the run of this name."""
    point(runs / "current", runs / "nodes")
    limits = {"max_bytes": 100_000, "max_rows": 500}
    with zoo.serve(runs / "current", port=0, wait=False, **limits) as server:
        client = httpx.Client(base_url=server.url, trust_env=False, timeout=120)

        def serving(name):
            point(runs / "current", runs / name)
            if client.get("/health").json()["run"] != str(runs / name):
                assert (facts := client.post("/reload").json()).get("run") == str(runs / name), (
                    facts
                )
            return client

        yield serving
        client.close()


def answer(client, path="/predict", **body):
    response = client.post(path, json=body)
    assert response.status_code == 200, response.text
    return pd.DataFrame(response.json()["predictions"])


def assert_same(found, expected):
    expected = expected.reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_answers_equal_the_batch_and_no_request_breaks_the_server(runs, serving, name):
    client, options = serving(name), {"top_k": 3} if name == "recommender" else {}
    expected = zoo.predict(runs / name, **options).head(30)
    ids = expected.iloc[:, 0].unique().tolist()
    found = answer(client, "/top_k", ids=ids, k=3) if options else answer(client, ids=ids)
    assert_same(found, expected)
    if name == "molecules":
        assert_same(answer(client, smiles=SMILES)[["prediction"]], expected[["prediction"]])

    document = client.get("/openapi.json").json()
    assert ("/top_k" in document["paths"]) == bool(options)
    path = "/top_k" if options else "/predict"
    body = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]
    assert len(body["examples"]) >= 1 + (not options)
    for example in body["examples"].values():
        assert len(answer(client, path, **example["value"]))

    schema = schemathesis.openapi.from_dict(document)
    modes = map(schemathesis.GenerationMode, ("positive", "negative"))
    cases = [schema[path]["POST"].as_strategy(generation_mode=mode) for mode in modes]

    @hypothesis.settings(max_examples=15)
    @hypothesis.given(hypothesis.strategies.one_of(cases))
    def fuzz(case):
        response = case.call(base_url=str(client.base_url))
        case.validate_response(response, checks=[schemathesis.checks.not_a_server_error])

    fuzz()


def test_the_page_has_the_columns_and_their_types(serving):
    operation = serving("nodes").get("/openapi.json").json()["paths"]["/predict"]["post"]
    body = operation["requestBody"]["content"]["application/json"]["schema"]["properties"]
    types = {name: each["type"][0] for name, each in body["nodes"]["items"]["properties"].items()}
    assert types == dict.fromkeys(["customer", "plan", "joined"], "string") | {
        "autopay": "boolean"
    } | dict.fromkeys(["age", "complaints", "spend"], "number")


NODE = {"customer": "n", "age": 30, "plan": "plus", "autopay": True, "joined": "2022-01-01"}
NODE |= {"complaints": 0, "spend": None}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"ids": ["nobody"]}, 422, "no node 'nobody'"),
        ({"nodes": [{"customer": "n"}]}, 422, "'age'"),
        ({"nodes": [NODE | {"age": "old"}]}, 422, "'age': 'old' is not a number"),
        ({"nodes": str(EXAMPLES / "churn/nodes_next.csv")}, 422, "takes a data frame"),
        ({"ids": ["C1000"], "data": {"class_path": "Cora"}}, 422, "takes no 'data'"),
        ({"ids": ["C1000"] * 501}, 422, "limit is 500"),
        ({"ids": ["C" * 100_000]}, 413, "over 100,000 bytes"),
        (b'{"ids": [', 400, "not JSON"),
        (b"[" * 9000, 400, "not JSON"),
        (["C1000"], 400, "JSON object"),
    ],
)
def test_a_mistake_is_named(serving, body, status, cause):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    for sent in (content, iter([content])):  # With a stated length, and in chunks.
        response = serving("nodes").post("/predict", content=sent)
        assert (response.status_code, cause in response.json()["detail"]) == (status, True)


def test_other_sites_are_refused_and_requests_are_counted(serving):
    client = serving("nodes")

    def counted():
        families = text_string_to_metric_families(client.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}

    for headers in ({"Host": "example.test"}, {"Origin": "http://example.test"}):
        assert client.get("/docs", headers=headers).status_code == 403
    assert client.get("/docs").status_code == 200
    found = counted()
    assert found["zoo_requests_total", "/docs", "403"] == 2
    assert found["zoo_request_seconds_count", "/docs"] == 3


def test_a_reload_drops_no_request_and_keeps_the_old_run_if_the_new_is_broken(runs, serving):
    client = serving("nodes")
    expected = answer(client, nodes=[NODE])
    with ThreadPoolExecutor(1) as pool:
        reload = pool.submit(client.post, "/reload")
        while not reload.done():
            assert_same(answer(client, nodes=[NODE]), expected)
    assert reload.result().status_code == 200
    assert client.post("/reload", json={"ckpt_path": str(runs / "database")}).status_code == 422

    Path("best.ckpt").write_bytes((runs / "nodes/best.ckpt").read_bytes()[:999])
    point(runs / "current", Path.cwd())
    assert client.post("/reload").status_code == 409
    health = client.get("/health").json()
    assert (health["run"], "cut short" in health["reload_error"]) == (str(runs / "nodes"), True)
    assert_same(answer(client, nodes=[NODE]), expected)


def test_another_address_needs_a_token_and_a_taken_port_is_named(cli, monkeypatch):
    monkeypatch.delenv(TOKEN, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--port={taken.getsockname()[1]}"
        assert "--port" in cli("serve", "--ckpt_path=run", port, expect=2).stderr
    monkeypatch.setattr(socket, "create_server", None)  # Nothing may be opened.
    assert TOKEN in cli("serve", "--ckpt_path=run", "--host=0.0.0.0", expect=2).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_process_checks_its_token_reloads_at_sighup_and_finishes_at_sigterm(runs):
    point(link := Path("current"), runs / "nodes")
    command = [sys.executable, "-m", "zoo", "serve", f"--ckpt_path={link}", "--port=0"]
    env = os.environ | {TOKEN: "secret"}
    process = subprocess.Popen(command, stdout=PIPE, stderr=STDOUT, text=True, env=env)

    def announced():
        return next(x for x in process.stdout if x.startswith("Serving") or "failed" in x).split()

    try:
        client = httpx.Client(base_url=announced()[3].rstrip(","), trust_env=False, timeout=120)
        assert client.get("/health").json() == {"status": "ok"}
        for path in ("/openapi.json", "/docs", "/metrics", "/predict", "/reload"):
            assert client.get(path, headers={"Authorization": "Bearer other"}).status_code == 401
        assert client.get("/docs", auth=("anyone", "secret")).status_code == 200
        client.headers["Authorization"] = "Bearer secret"

        point(link, runs / "database")
        process.send_signal(signal.SIGHUP)
        assert announced()[1] == str(runs / "database")
        orders = pd.read_csv(EXAMPLES / "shop/orders.csv")
        assert client.get("/health").json()["data_date"] == orders.date.max()

        def interrupted_body():
            yield b'{"ids": '
            time.sleep(0.3)
            process.terminate()
            time.sleep(1)
            yield f'["{orders.customer_id[0]}"]}}'.encode()

        assert len(client.post("/predict", content=interrupted_body()).json()["predictions"]) == 1
        assert process.wait(60) == 143
    finally:
        process.kill()
        process.communicate()

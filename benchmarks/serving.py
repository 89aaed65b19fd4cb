"""On CDNOW: one customer beside everyone, and a server under eight clients and across reloads.

python benchmarks/serving.py OUTPUT --cdnow CDNOW_master.txt.gz [--seconds 60]

A predictor scores this few customers once, as it loads; with a time or with new rows it computes
the answer anew. All sides have the model and the data loaded, and one thread. The server is
`zoo serve` in a process of its own. Its memory is read from /metrics, which needs Linux. Finished
runs in OUTPUT are kept.
"""

import argparse
import http.client
import json
import random
import re
import statistics
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import interleaved
from questions import CDNOW, TARGETS

import zoo

CLIENTS, RELOADS = 8, 3
#: A network's speed does not depend on how long it has trained. That of trees does.
MODELS = {"Trees": {}, "GraphSAGE": {"max_epochs": 1}}


def train(file: Path, output: Path) -> list[str]:
    """Gives the customers' ids."""
    purchases = pd.read_csv(file, sep=r"\s+", parse_dates=["date"], date_format="%Y%m%d")
    purchases.to_csv(source := output / "purchases.csv", index=False)
    for model, trainer in MODELS.items():
        if not (output / model / "result.json").exists():
            data = CDNOW | {"schema": source, "target": TARGETS["buys"][0]}
            zoo.fit(model, data, trainer=trainer, run_dir=output / model, quiet=True)
    return purchases.customer_id.unique().astype(str).tolist()


def purchase(customer: str) -> dict[str, object]:
    row = {"customer_id": customer, "date": "1998-06-30", "number_of_cds": 2, "dollar_value": 27.5}
    return {"rows": {"purchases": [row]}}


def ratios(run: Path, ids: list[str], seconds: float) -> None:
    predictor = zoo.Predictor(run)
    sides = {
        "everyone": lambda: predictor._responder.table().to_pandas(),  # As `zoo predict` does.
        "one customer": lambda: predictor.predict([random.choice(ids)]),
        "one at a given time": lambda: predictor.predict([random.choice(ids)], at="1998-07-01"),
        "one with a new purchase": lambda: predictor.predict(**purchase(random.choice(ids))),
        "a new customer": lambda: predictor.predict(**purchase("new")),
    }
    for call in sides.values():
        call()
    times = interleaved(sides, seconds)
    for name, taken in times.items():
        print(f"{run.name}, {name}: {taken * 1e3:.2f} ms, 1/{times['everyone'] / taken:.0f} of all")


def send(connection: http.client.HTTPConnection, path: str, body: object = None) -> tuple[int, str]:
    text = None if body is None else json.dumps(body).encode()
    connection.request("GET" if body is None else "POST", path, text)
    response = connection.getresponse()
    return response.status, response.read().decode()


def client(address: str, ids: list[str], until: float) -> tuple[list[float], int]:
    """Its latencies and its failures. One request in ten brings a new purchase."""
    connection, times, failed = http.client.HTTPConnection(address), [], 0
    while (start := time.perf_counter()) < until:
        customer = random.choice(ids)
        body = purchase(customer) if random.random() < 0.1 else {"ids": [customer]}
        try:
            status, text = send(connection, "/predict", body)
            failed += status != 200 or json.loads(text)["predictions"][0]["customer_id"] != customer
        except (OSError, http.client.HTTPException):
            failed += 1
            connection.close()
        times.append(time.perf_counter() - start)
    return times, failed


def under_load(run: Path, ids: list[str], seconds: float) -> None:
    command = [sys.executable, "-m", "zoo", "serve", f"--ckpt_path={run}", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stdout if line.startswith("Serving"))
            address = re.search(r"http://([\d.:]+)", line)[1]

            def megabytes() -> int:
                text = send(http.client.HTTPConnection(address), "/metrics")[1]
                return round(float(re.search(r"\nprocess_resident\S+ (\S+)", text)[1]) / 1e6)

            with ThreadPoolExecutor(CLIENTS) as pool:
                start = time.perf_counter()
                jobs = [pool.submit(client, address, ids, start + seconds) for _ in range(CLIENTS)]
                for turn in range(1, RELOADS + 2):
                    due = start + seconds * turn / (RELOADS + 2)
                    time.sleep(max(0, due - time.perf_counter()))
                    print(f"After {time.perf_counter() - start:.0f} s: {megabytes()} MB")
                    if turn <= RELOADS:
                        status, _ = send(http.client.HTTPConnection(address), "/reload", {})
                        print(f"Reloaded, with status {status}")
            print(f"At the end: {megabytes()} MB")
        finally:
            server.terminate()
    times = np.concatenate([job.result()[0] for job in jobs]) * 1e3
    print(
        f"{run.name}: {len(times):,} requests, {sum(job.result()[1] for job in jobs)} failed, "
        f"{len(times) / seconds:.0f} a second; median {statistics.median(times):.1f} ms, "
        f"99th percentile {np.percentile(times, 99):.1f} ms, longest {times.max():.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--cdnow", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=60, help="of load; 0 starts no server")
    parser.add_argument("--served", choices=MODELS, default="Trees")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.output.mkdir(parents=True, exist_ok=True)
    ids = train(args.cdnow, args.output)
    torch.set_num_threads(1)
    for model in MODELS:
        ratios(args.output / model, ids, seconds=2)
    if args.seconds:
        under_load(args.output / args.served, ids, args.seconds)


if __name__ == "__main__":
    main()

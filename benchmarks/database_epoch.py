"""An epoch of `zoo fit` on a database, against PyG's GraphSAGE with pyg-lib's temporal sampler.

python -m benchmarks.database_epoch --pyg-lib PYTHON --cdnow CDNOW_master.txt.gz --formula1 DIR

Both sides train on the same examples, and validate. The peer is a bare loop that records nothing.
Its features, its summaries of the past and its validation batches are prepared untimed. The zoo
makes its own, and all its samples, in the first epoch. So its time is the mean of the first
epoch and of eleven at the median, which is about as long as a run that stops early. PyG is also
timed on batches that it has sampled once, beside the zoo's later epochs.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import pandas as pd
import torch
import yaml

from benchmarks import formula1, harness, limit, questions
from datamodules.batching.batch import SparseRows
from datamodules.relational.tables import ALWAYS
from zoo.api.keywords import as_flags
from zoo.config.resolved import resolve
from zoo.ops import as_rows, dense
from zoo.runs.run import train

THREADS, EPOCHS, DAY = 2, 11, 86_400
#: OpenMP's threads spin for up to 0.2 s after their work, which would slow the other side.
PAUSE = 0.25
#: The peer's loader processes and threads. It tries each, and keeps the fastest.
FORMS = [(0, 2), (0, 1), (1, 2), (1, 1)]
#: The same without a loader.
KEPT = [(None, 2), (None, 1)]


def peer_job(model: Any, data: Any) -> dict[str, Any]:
    """The same tables, links and examples. A table's rows have the times of the links to them."""
    sampler, settings, hops = data.sampler, model.settings, model.encoder.needs.hops
    tables, schema, ways = sampler.tables, sampler.schema, model.encoder.paths
    names = [table["name"] for table in schema["tables"]]
    job = {name: settings[name] for name in ("layers", "dropout", "lr")}
    job |= {"width": settings["hidden"], "batch_size": data.batch_size}
    job |= {"root": names[ways[0].table]}
    job |= {"unit": schema["unit"] * DAY, "x": {}, "times": {}, "edges": {}, "fanouts": {}}
    for path in ways:
        x = sampler.inputs(path.table, tables.features[path.table])
        job["x"][names[path.table]] = dense(as_rows(x))
    for path in ways[1:]:
        links, child = tables.links[path.relation], names[path.table]
        kind = (child, f"link{path.relation}", names[ways[path.parent].table])
        owners = np.arange(len(links.indptr) - 1).repeat(np.diff(links.indptr))
        job["edges"][kind] = torch.tensor(np.stack([links.rows, owners]))
        job["fanouts"].setdefault(kind, [0] * hops)[path.depth - 1] = data.fanout[0]
        if (links.times > ALWAYS).all():
            times = job["times"][child] = torch.zeros(len(job["x"][child]), dtype=torch.long)
            times[links.rows.tolist()] = torch.tensor(links.times * DAY).long()
    for stage in ("train", "val"):
        items = data.examples.evaluation(stage)
        seeds = sampler.seeds(items.nodes)
        windows = sampler.sample(seeds, model.encoder.needs).windows.x
        job[stage] = {"rows": torch.tensor(seeds.rows).long(), "windows": windows}
        # pyg-lib takes the rows up to a time, and the zoo those before it.
        job[stage] |= {"time": torch.tensor(seeds.times * DAY).long() - 1}
        job[stage] |= {"y": torch.tensor(items.target)}
    return job


def least_work(model: Any, data: Any) -> tuple[limit.Work, int]:
    """An epoch's products and Adam's traffic, and the number of rows in its training trees."""
    ways, hops, width = model.encoder.paths, model.encoder.needs.hops, model.settings["hidden"]
    products = traffic = 0
    for stage, passes in (("val", 1), ("train", 3)):
        seeds = data.sampler.seeds(data.examples.evaluation(stage).nodes)
        graph = data.sampler.sample(seeds, model.encoder.needs)
        rows = [len(each.index) for each in graph.branches]
        inputs, hidden = graph.windows.x.numel(), 0
        for place, (path, branch) in enumerate(zip(ways, graph.branches, strict=True)):
            x = graph.tables[path.table].x
            filled = len(x.cols) / (len(x.indptr) - 1) if isinstance(x, SparseRows) else x.shape[1]
            inputs += rows[place] * (filled + branch.x.shape[1])
            # A product for each child's mean, and one for the row itself.
            children = [rows[n] for n, each in enumerate(ways) if each.parent == place]
            own = rows[place] * width * (len(children) + bool(children))
            hidden += (hops - path.depth) * (own + sum(children))
        # The inputs need no gradient.
        products += width * (min(passes, 2) * inputs + passes * hidden)
        traffic += 4 * inputs
    weights = 4 * sum(each.numel() for each in model.parameters())
    traffic += data.examples.num_steps() * 8 * weights
    return limit.Work(products, traffic, 4 * weights), sum(rows)


class Turns(lightning.Callback):
    """Times each epoch up to the start of the next, and gives the peer its turn in between."""

    def __init__(self, start_peer: Callable[[dict[str, Any]], Callable[..., Any]]) -> None:
        self.start_peer, self.ours, self.theirs, self.kept = start_peer, [], [], []

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        if trainer.current_epoch:
            seconds, loss = time.perf_counter() - self.start, trainer.callback_metrics["val/loss"]
            self.ours.append({"seconds": seconds, "loss": float(loss)})
            if trainer.current_epoch == 1:
                self.work, self.rows = least_work(model, data := trainer.datamodule.in_use)
                self.peer = self.start_peer(peer_job(model, data))
                tried = [(self.peer(form)["seconds"], form) for form in FORMS * 2]
                self.form = min(tried)[1]
                self.kept_form = min((self.peer(form)["seconds"], form) for form in KEPT * 2)[1]
            self.theirs.append(self.peer(self.form))
            self.kept.append(self.peer(self.kept_form))
        self.start = time.perf_counter()


def compare(name: str, data: dict[str, Any], peer_python: str, folder: Path) -> None:
    command = [peer_python, Path(__file__).with_name("database_epoch_peer.py"), folder / "job.pt"]
    peers = []

    def start_peer(job: dict[str, Any]) -> Callable[..., Any]:
        torch.save(job, command[-1])
        peers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return ask

    def ask(form: tuple[int | None, int]) -> dict[str, float]:
        time.sleep(PAUSE)
        peers[0].stdin.write(f"{json.dumps(form)}\n".encode())
        peers[0].stdin.flush()
        answer = json.loads(peers[0].stdout.readline())
        time.sleep(PAUSE)
        return answer

    def fit(epochs: int, *callbacks: lightning.Callback) -> None:
        options = {"trainer": {"max_epochs": epochs, "accelerator": "cpu"}, "patience": 0}
        run_dir = folder / f"{name}-{epochs}"
        flags = as_flags(model="GraphSAGE", data=data, run_dir=run_dir, **options)
        train(resolve(flags), test=False, callbacks=callbacks, quiet=True)

    fit(1)  # This compiles the kernels. The next run reads and samples the data afresh.
    try:
        fit(EPOCHS + 2, turns := Turns(start_peer))
    finally:
        for peer in peers:
            peer.communicate()
    if turns.theirs[0]["rows"] != turns.rows:
        raise SystemExit(
            f"The zoo sampled {turns.rows:,} rows, and PyG {turns.theirs[0]['rows']:,}."
        )
    sides = turns.ours, turns.theirs, turns.kept
    later, theirs, kept = (statistics.median(e["seconds"] for e in side[1:]) for side in sides)
    first = turns.ours[0]["seconds"]
    ours = (first + EPOCHS * later) / (1 + EPOCHS)
    times = (f"{1e3 * seconds:.0f}" for seconds in (first, later, ours, theirs))
    ratios = theirs / ours, theirs / later, kept / later, later / turns.work.least_seconds()
    losses = ", ".join(f"{min(each['loss'] for each in side):.3f}" for side in sides[:2])
    cells = *times, *(f"{ratio:.1f}×" for ratio in ratios), "{}, {}".format(*turns.form), losses
    harness.print_row([name, f"{turns.rows:,}", *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pyg-lib", required=True, help="the Python of pyg-lib's environment")
    parser.add_argument("--cdnow", type=Path)
    parser.add_argument("--formula1", type=Path, help="as --tables of benchmarks/formula1.py")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(THREADS)
    harness.print_header(
        f"An epoch of GraphSAGE on a database, threads: {THREADS}. {limit.describe()}",
        *("data", "rows sampled", "zoo's first, ms", "later, ms", "mean, ms", "PyG, ms", "ratio"),
        *("to later epochs", "kept batches to later epochs", "over the least"),
        *("PyG's workers, threads", "best validation loss: zoo, PyG"),
    )
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if args.cdnow:
            table = pd.read_csv(args.cdnow, sep=r"\s+", parse_dates=["date"], date_format="%Y%m%d")
            table.to_csv(source := folder / "purchases.csv", index=False)
            data = questions.CDNOW | {"schema": source, "target": questions.TARGETS["buys"][0]}
            compare("CDNOW", data, args.pyg_lib, folder)
        if args.formula1:
            (source := folder / "f1.yaml").write_text(
                yaml.dump(formula1.schema(args.formula1, "dnf"))
            )
            data = {"schema": source, "target": "labels.dnf", "split_column": "split"}
            compare("Formula 1", data, args.pyg_lib, folder)


if __name__ == "__main__":
    main()

"""The processes of one machine hold each layer-wise table once, and split its work."""

import errno
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from torchmetrics.classification import MulticlassAccuracy

from datamodules import UsageError
from datamodules.storage import mapped
from tests.forked import in_job
from tests.runs.support import DATA, SAMPLED, epochs, result
from zoo.models import trees
from zoo.nn.stack import Stack
from zoo.tasks.base import Metric
from zoo.tasks.classification import Classification
from zoo.training import layerwise, machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares tables")
CPU = ["--trainer.accelerator", "cpu"]
NET = ["--model", "GraphSAGE", "--model.hidden", "8"]


def mapping_of(array):
    """The number of the file that holds it, which is 0 for private memory, and the file's name."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, _, _, inode, *name = line.split()
        start, stop = (int(end, 16) for end in span.split("-"))
        if start <= array.ctypes.data < stop:
            return int(inode), " ".join(name)


def private_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


class Watch(Callback):
    """Notes in `log` what each step of a layer reads, and makes `trouble` in the second process."""

    def __init__(self, log: str, chunk: int = 100, spill: bool = False, trouble: str = ""):
        self.stem, self.chunk, self.spill, self.trouble = log, chunk, spill, trouble

    def setup(self, trainer, module, stage):
        self.patch, self.notes, take = pytest.MonkeyPatch(), [], layerwise._Table.take
        self.patch.setattr(layerwise, "CPU_CHUNK_VALUES", self.chunk)
        self.patch.setattr(machine, "SPILL_SHARE", 0 if self.spill else 1)
        self.patch.setattr(tempfile, "tempdir", str(Path("spill").absolute()))
        trouble = self.trouble if trainer.global_rank == 1 else ""
        step, before = Stack.step, private_bytes()

        def taking(table, part, nodes, device):
            self.table = mapping_of(table.parts[0].numpy())
            return take(table, part, nodes, device)

        def stepping(encoder, hop, h, carry, block):
            if block is None:
                return step(encoder, hop, h, carry, block)
            if hop == 1 and trouble == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            if hop == 1 and trouble == "refuses":
                raise UsageError("The second process refuses.")
            maps = Path("/proc/self/maps").read_text().splitlines()
            held = {line.split()[4] for line in maps if "zoo-table" in line}
            note = {"hop": hop, "rows": block.num_dst, "table": self.table if hop else None}
            self.notes.append(note | {"held": len(held), "grown": private_bytes() - before})
            return step(encoder, hop, h, carry, block)

        self.patch.setattr(layerwise._Table, "take", taking)
        self.patch.setattr(Stack, "step", stepping)
        if trouble == "apart":  # As in a container of its own, where that path is another file.
            self.patch.setattr(os.path, "samestat", lambda *_: False)
        if self.trouble == "full":
            self.patch.setattr(os, "posix_fallocate", room_for_a_kilobyte)

    def teardown(self, trainer, module, stage):
        self.patch.undo()
        sampler = trainer.datamodule.in_use.sampler
        graph = [mapping_of(each)[0] for each in (sampler.features, sampler.adjacency.cols)]
        noted = {"steps": self.notes, "graph": graph}
        Path(f"{self.stem}-{trainer.global_rank}.log").write_text(json.dumps(noted))


class SmallChunks(Callback):
    def setup(self, trainer, module, stage):
        layerwise.CPU_CHUNK_VALUES = 2000


class FewCachedRows(SmallChunks):
    """Trees may keep the table of the first process's 8 validation nodes, but not of 9."""

    def on_validation_start(self, trainer, module):
        trees.MAX_TABLE_VALUES = 8 * module.encoder.table_width


def room_for_a_kilobyte(file, start, size):
    if size > 1000:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def watched(log, **options):
    described = {"class_path": f"{__name__}.Watch", "init_args": {"log": log, **options}}
    return ["--trainer.callbacks", json.dumps(described)]


def noted(log, ranks, key="steps"):
    return [json.loads(Path(f"{log}-{rank}.log").read_text())[key] for rank in ranks]


def assert_same_output(one, other):
    if one.endswith(".json"):
        first, second = (json.loads(Path(each).read_text())["metrics"] for each in (one, other))
        assert second == pytest.approx(first, abs=1e-5)
    else:
        pd.testing.assert_frame_equal(pd.read_parquet(one), pd.read_parquet(other), atol=1e-5)


@pytest.fixture
def run(cli):
    Path("spill").mkdir()
    cli("fit", *NET, *DATA, *SAMPLED, *CPU, *epochs(1), "--run_dir", "run")
    cli("predict", "--ckpt_path", "run", *CPU, "--output", "one.parquet")
    return ["predict", "--ckpt_path", "run", *CPU, "--output", "two.parquet"]


def test_predict_on_two_processes_holds_one_copy_of_each_table_and_of_the_graph(cli, monkeypatch):
    nodes, width = 100_000, 256
    monkeypatch.setattr(mapped, "MIN_BYTES", 0)  # Stored now, as a graph of 256 MB would be.
    monkeypatch.setenv("ZOO_DATA_DIR", "cache")
    flags = [*NET, "--model.hidden", width, "--model.layers", 3, *DATA, *SAMPLED, *CPU, *epochs(1)]
    cli("fit", *flags, "--run_dir", "run")
    predict = ["predict", "--ckpt_path", "run", *CPU, "--data.num_nodes", nodes]
    predict += ["--data.num_edges", nodes, "--data.accept_drift", "true"]
    cli(*predict, "--output", "one.parquet")
    in_job(1, 2, [*predict, "--output", "two.parquet", *watched("two", chunk=2**20)])
    assert_same_output("one.parquet", "two.parquet")
    steps = noted("two", (0, 1))
    for hop in range(3):
        rows = [sum(each["rows"] for each in own if each["hop"] == hop) for own in steps]
        assert sum(rows) == nodes and min(rows) > 0.45 * nodes
    first, second = ({tuple(each["table"]) for each in own if each["hop"]} for own in steps)
    assert first == second and len({inode for inode, _ in first} - {0}) == 2
    for own in steps:
        assert max(each["held"] for each in own) == 2  # The one it reads, and the one it fills.
        assert max(each["grown"] for each in own) < 4 * nodes * width / 2
    first, second = noted("two", (0, 1), "graph")
    assert first == second and all(first)


def test_two_machines_of_two_processes_give_the_results_of_one_process(cli):
    Path("spill").mkdir()
    # One validation node leaves three processes without a share, and a machine too.
    amounts = ["--data.task", "regression", "--data.val_size", "1"]
    runs = {
        "plain": NET,
        "ensemble": [*NET, *amounts, "--ensemble", "2"],
        "carrying": ["--model", "APPNP", "--model.steps", "2"],
        "trees": ["--model", "Trees"],
        "ranking": [*NET, "--data.task", "ranking"],
    }
    for name, flags in runs.items():
        cli("fit", *flags, *DATA, *SAMPLED, *CPU, *epochs(1), "--run_dir", name)
    members = [
        {"model": "GraphSAGE", "settings": {"hidden": 8}, "weight": 0.6, "run": "plain"},
        {"model": "Trees", "settings": {}, "weight": 0.4, "run": "trees"},
    ]
    blend = ["--model", "Blend", "--model.members", json.dumps(members)]
    cli("fit", *blend, *DATA, *SAMPLED, *CPU, "--run_dir", "blend")
    asked = [(name, "predict") for name in ("plain", "ensemble", "carrying", "blend")]
    asked += [("plain", "embed"), ("ensemble", "embed"), ("ensemble", "validate")]
    asked += [("plain", "test"), ("blend", "test"), ("ranking", "test")]
    commands, outputs = [], []
    for name, command in asked:
        output = f"{name}-{command}.{'parquet' if command in ('predict', 'embed') else 'json'}"
        cli(command, "--ckpt_path", name, *CPU, "--output", f"one-{output}")
        watch = watched(f"{name}-{command}", spill=command == "embed")
        commands.append([command, "--ckpt_path", name, *CPU, "--output", output, *watch])
        outputs.append(output)
    in_job(2, 2, *commands)
    for output in outputs:
        assert_same_output(f"one-{output}", output)
    for log, place in (("plain-predict", "memfd:"), ("plain-embed", "/spill/")):
        steps = noted(log, range(4))
        tables = [{tuple(each["table"]) for each in own if each["hop"]} for own in steps]
        if log == "plain-predict":
            assert tables[0] == tables[1] != tables[2] == tables[3]
        assert all(place in name for own in tables for _, name in own)
    assert not any(Path("spill").iterdir())


def test_trees_train_on_two_processes_whose_shares_lie_either_side_of_its_limit(cli):
    flags = ["fit", "--model", "Trees", *DATA, *SAMPLED, *CPU, *epochs(3), "--data.val_size", "17"]
    cli(*flags, "--run_dir", "one")
    in_job(1, 2, [*flags, "--run_dir", "two", "--trainer.callbacks", f"{__name__}.FewCachedRows"])
    assert result("two")["metrics"] == pytest.approx(result("one")["metrics"], abs=1e-5)


class Synchronised(Classification):
    @Metric(higher_is_better=True)
    def counted(self, scores, target):
        metric = MulticlassAccuracy(scores.shape[1], average="micro")
        metric.update(scores, target)
        return metric.compute()


def test_a_plug_ins_metric_may_wait_for_the_other_processes():
    task = ["--data.task", f"{__name__}.Synchronised"]
    in_job(1, 2, ["fit", *NET, *DATA, *task, *CPU, *epochs(1), "--run_dir", "two"])
    metrics = result("two")["metrics"]
    assert metrics["test/counted"] == pytest.approx(metrics["test/acc"])


@pytest.mark.parametrize("model", ["Trees", "GraphSAGE"])
def test_every_process_scores_with_the_weights_that_were_kept(model, cli):
    """Lightning would send no trees, and no weights before the total is balanced."""
    flags = ["fit", "--model", model, "--model.lr", "0.5", *DATA, *SAMPLED, *CPU, *epochs(6)]
    flags += ["--data.task", "regression", "--data.log_target", "true"]
    flags += ["--model.dropout", "0", "--model.input_dropout", "0"] * (model != "Trees")
    cli(*flags, "--run_dir", "one")
    in_job(1, 2, [*flags, "--run_dir", "two", "--trainer.callbacks", f"{__name__}.SmallChunks"])
    assert result("two")["best_epoch"] < 5
    # A validation node lies just on the end of its interval.
    one, two = (result(each)["metrics"] | {"val/coverage": 0} for each in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-3, abs=1e-4)


def test_processes_that_cannot_reach_each_others_memory_work_alone(run):
    in_job(1, 2, [*run, *watched("apart", trouble="apart")])
    assert_same_output("one.parquet", "two.parquet")
    assert {each["held"] for own in noted("apart", (0, 1)) for each in own} == {0}


@pytest.mark.parametrize(
    ("trouble", "statuses"), [("killed", [1, -9]), ("refuses", [2, 2]), ("full", [2, 2])]
)
def test_a_failure_while_filling_ends_all_and_leaves_no_file(run, trouble, statuses):
    in_job(1, 2, [*run, *watched("failed", spill=True, trouble=trouble)], expect=statuses)
    assert not any(Path("spill").iterdir()) and not Path("two.parquet").exists()


def test_one_process_refuses_a_table_for_which_the_disk_has_no_room(run, cli, monkeypatch):
    monkeypatch.setattr(machine, "SPILL_SHARE", 0)
    monkeypatch.setattr(os, "posix_fallocate", room_for_a_kilobyte)
    assert "No space left on device. Set TMPDIR" in cli(*run, expect=2).stderr


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize("width", [0, 3])
def test_what_a_process_writes_to_its_outputs_stays_its_own(dtype, width, monkeypatch):
    """This process stands in for both, and for the other's map of the same file."""
    maps, shared = [], machine._Part.shared
    monkeypatch.setattr(machine._Part, "shared", lambda *a: maps.append(shared(*a)) or maps[-1])
    monkeypatch.setattr(torch.distributed, "all_gather_object", lambda *_: None)
    values = torch.tensor(np.arange(5 * width).reshape(5, width), dtype=dtype)
    own = machine.Machine(2, 0, (0, 1)).table(5, iter([(slice(5), [None, values])]), own=True)
    own[1] += 1
    assert list(own) == [1] and own[1].equal(values + 1) and maps[0].equal(values)

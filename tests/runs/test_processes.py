"""What needs real processes: the installed command, kills, and DDP over gloo on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
import torch

from tests.forked import in_job
from tests.runs.job import STAGED_BYTES
from tests.runs.support import (
    NO_CALLBACKS,
    SAMPLED,
    SMALL,
    assert_same_run,
    callback,
    epochs,
    read,
    result,
)
from zoo.cli import main

ROOT = Path(__file__).parents[2]
ZOO = [sys.executable, "-m", "zoo"]
CPU = ["--trainer.accelerator", "cpu"]
PLAIN = [*SMALL, *CPU, *epochs(5), "--model.dropout", "0", "--model.input_dropout", "0"]
NOISY = [*SMALL, *CPU, *SAMPLED, *epochs(6)]
NODES = ["--trainer.num_nodes", "2"]
CASES = {
    # 47 training and 17 validation nodes do not divide by two.
    "uneven": ["--data.val_size", "17", "--data.test_size", "16", "--data.class_weights", "true"],
    "sampled": [*SAMPLED, "--data.val_size", "17", "--data.test_size", "15"],
    # A step of one node and a split of one node leave a process with nothing.
    "empty": [
        *("--data.task", "regression", "--data.fanout", "[3,3]", "--data.batch_size", "23"),
        *("--data.val_size", "1", "--data.test_size", "32"),
    ],
    "link": ["--data.task", "link", "--model.edge_dropout", "0"],
    "ranking": ["--data.task", "ranking", "--model.edge_dropout", "0"],
}


def launch(*commands, folder="."):
    """Run the commands side by side. Output closes only when their children have gone too."""
    path = os.pathsep.join([str(Path(folder).absolute()), str(ROOT)])
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": folder}
    options |= {"env": os.environ | {"PYTHONPATH": path}, "start_new_session": True}
    processes = [subprocess.Popen(command, **options) for command in commands]
    try:
        outputs = [process.communicate(timeout=400) for process in processes]
    except BaseException:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
        raise
    return [
        subprocess.CompletedProcess(process.args, process.returncode, *output)
        for process, output in zip(processes, outputs, strict=True)
    ]


def shadow(folder):
    Path(folder, "datamodules").mkdir()
    Path(folder, "datamodules/__init__.py").touch()


def test_help_and_list_import_no_torch():
    code = (
        "import sys; from zoo.cli import main\n"
        "for args in ('--help', 'list', 'fit --help'): assert main(args.split()) == 0\n"
        "assert not {'torch', 'numpy', 'lightning'} & set(sys.modules)"
    )
    (done,) = launch([sys.executable, "-c", code])
    assert done.returncode == 0, done.stderr
    assert "GraphSAGE" in done.stdout and "textbook/gcn-cora" in done.stdout


def test_a_users_datamodules_folder_stops_the_import_but_not_the_command():
    shadow(".")
    script = Path(sys.executable).with_name("zoo")
    imported, *commands = launch(
        [sys.executable, "-c", "import zoo"], [*ZOO, "list"], [script, "list"]
    )
    assert "Another module named `datamodules`" in imported.stderr
    assert [done.returncode for done in commands] == [0, 0]


def test_a_kill_while_saving_spoils_nothing(cli):
    flags = [*SMALL, *CPU, *epochs(4)]
    (done,) = launch([*ZOO, "fit", *flags, *callback("KilledWhileSaving"), "--run_dir", "parts"])
    assert done.returncode == -signal.SIGKILL, done.stderr
    cli("fit", "--ckpt_path", "parts", *NO_CALLBACKS)
    cli("fit", *flags, "--run_dir", "whole")
    assert_same_run("whole", "parts")
    assert not list(Path("parts").glob(".*"))


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """A two-device job that loses a process, then two torchrun nodes that run everything else."""
    folder = tmp_path_factory.mktemp("jobs")
    shadow(folder)
    death = callback("Signal", name="SIGKILL", epoch=3, rank=1)
    two = ["fit", *NOISY, "--trainer.devices", "2", *death, "--run_dir", "died"]
    two += ["--data", "tests.runs.support.Fetched"]
    (died,) = launch([*ZOO, *two], folder=folder)
    shutil.copytree(folder / "died", folder / "died here")
    (folder / "datamodules").rename(folder / "unused")

    stop = callback("Signal", name="SIGTERM", epoch=2, rank=1)
    resume = [*NO_CALLBACKS, "--trainer.devices", "1"]
    commands = [[0, "fit", *PLAIN, *flags, "--run_dir", name] for name, flags in CASES.items()]
    commands += [
        [0, "predict", *CPU, "--ckpt_path", "sampled", "--output", "two.parquet"],
        [0, "embed", *CPU, "--ckpt_path", "uneven", "--output", "vectors.parquet"],
        [0, "fit", *NOISY, "--wandb", "project"],
        [143, "fit", *NOISY, *stop, "--run_dir", "stopped"],
        [0, "fit", "--ckpt_path", "stopped", *resume],
        [0, "fit", "--ckpt_path", "died", *resume],
        [2, "fit", *NOISY, "--run_dir", "died"],
    ]
    (folder / "commands.json").write_text(json.dumps([[*each, *NODES] for each in commands]))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    job = ["-m", "tests.runs.job", "commands.json"]
    nodes = launch(*([*torchrun, f"--node-rank={rank}", *job] for rank in (0, 1)), folder=folder)
    assert [node.returncode for node in nodes] == [0, 0], nodes[0].stderr + nodes[1].stderr
    return folder, died, nodes


def test_ddp(jobs, subtests):
    """One test, so that parallel test runners start the jobs once."""
    folder, died, nodes = jobs

    for name, flags in CASES.items():
        with subtests.test(f"two processes equal one: {name}"):
            assert main(["fit", *PLAIN, *flags, "--run_dir", name]) == 0
            one, two = result(name), result(folder / name)
            assert (one["processes"], two["processes"]) == (1, 2)
            assert two["metrics"] == pytest.approx(one["metrics"], abs=1e-4)
            weights = [read(Path(root, name, "last.ckpt"))["state_dict"] for root in (".", folder)]
            torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-4)

    with subtests.test("predictions are in order"):
        assert main(["predict", f"--ckpt_path={folder / 'sampled'}", "--output=one.parquet"]) == 0
        tables = pd.read_parquet("one.parquet"), pd.read_parquet(folder / "two.parquet")
        pd.testing.assert_frame_equal(*tables, atol=1e-6)

    with subtests.test("vectors go to the first process only, a few at a time"):
        assert main(["embed", f"--ckpt_path={folder / 'uneven'}", "--output=z.parquet"]) == 0
        tables = pd.read_parquet("z.parquet"), pd.read_parquet(folder / "vectors.parquet")
        pd.testing.assert_frame_equal(*tables, atol=1e-6)
        first, second = (json.loads((folder / f"received-{n}").read_text()) for n in (0, 1))
        assert sum(first) == 80 * (8 + len(pd.read_parquet("one.parquet").filter(like="prob_").T))
        assert 4 * max(first) <= STAGED_BYTES and second == []

    with subtests.test("one download, one folder, one W&B run and one voice"):
        assert (folder / "downloads").read_text() == "0\n"
        (whole,) = (folder / "runs").iterdir()
        assert len(list(folder.glob("runs/*/wandb/offline-run-*/*.wandb"))) == 1
        assert nodes[0].stdout.count("Saved in") == len(CASES) + 3 and nodes[1].stdout == ""

    with subtests.test("a signal to any process stops all, and the job resumes exactly"):
        assert_same_run(whole, folder / "stopped")

    with subtests.test("a dead process fails the job, which resumes exactly"):
        assert died.returncode == 1 and died.stdout.count("Training") == 1
        assert "Another process" in died.stderr and "Traceback" not in died.stderr
        # One machine's processes share an evaluation's rows otherwise than two machines do.
        resume = ["fit", "--ckpt_path", folder / "died here", *NO_CALLBACKS]
        in_job(1, 2, resume, ["fit", *NOISY, "--run_dir", "unbroken"])
        assert_same_run("unbroken", folder / "died here")

    with subtests.test("it also resumes on two machines, with the same weights"):
        for name in ("best.ckpt", "last.ckpt"):
            weights = [read(each / name)["state_dict"] for each in (whole, folder / "died")]
            torch.testing.assert_close(*weights, rtol=0, atol=0)
        assert result(whole)["metrics"] == result(folder / "died")["metrics"]


def test_zoo_exe_starts_a_second_process_whose_refusal_is_shown_once():
    """On Windows, pip installs a command as a launcher with this archive at its end."""
    script = "import sys\nfrom zoo.cli import main\n"
    script += "sys.argv[0] = sys.argv[0].removesuffix('.exe')\nsys.exit(main())\n"
    Path("zoo.exe").write_bytes(b"MZ the launcher")
    with zipfile.ZipFile("zoo.exe", "a") as archive:
        archive.writestr("__main__.py", script)
    data = ["--model", "MLP", "--data", "tests.runs.support.UnreadableOnSecond"]
    (done,) = launch([sys.executable, "zoo.exe", "fit", *data, *CPU, "--trainer.devices", "2"])
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert done.stderr.count("The second process cannot read this.") == 1

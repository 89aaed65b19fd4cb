"""Plain torch modules as models."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric.nn import GCNConv

import zoo
from datamodules import Synthetic, UsageError
from tests.core.graphs import Given, make_graph, quiet_trainer, tensors, training_batch
from tests.foreign import nets
from zoo.models import Module
from zoo.models import plain as plain_models

NET, STOCK = "tests.foreign.nets.Net", "torch_geometric.nn.models"
BRIEFLY = ("--data=Synthetic", "--data.num_nodes=60", "--trainer.max_epochs=2")


def fitted(model, data):
    trainer = quiet_trainer()
    trainer.fit(model, datamodule=data)
    trainer.save_checkpoint("model.ckpt")
    return model.eval()


@pytest.mark.parametrize(
    ("name", "hops"),
    [("GCN", None), ("GraphSAGE", 2), ("GIN", 2), ("GAT", 2), ("PNA", 2), ("MLP", 0)],
)
def test_pygs_models_need_no_arguments_and_agree_with_themselves(name, hops):
    graph = make_graph(60, 70, sparse=True)
    model = fitted(Module(f"{STOCK}.{name}"), Given(graph))
    x, edges, _ = tensors(graph)
    expected = model.encoder.net(x.float(), *[edges][: name != "MLP"]).softmax(1)
    torch.testing.assert_close(zoo.load("model.ckpt").predict(Given(graph), True), expected)
    needs = model.encoder.needs
    assert (None if needs.whole_graph else needs.hops) == hops
    batch = training_batch(model, model.attach(Given(graph)))
    scores = model.task.scores(model(batch), batch)
    torch.testing.assert_close(scores.softmax(1), expected[graph.split.train])


def test_a_sampled_module_hears_each_hops_own_fanout(monkeypatch):
    model = Module(f"{STOCK}.GraphSAGE")
    data = model.attach(Synthetic(200, 4000, fanout=[5, 2], batch_size=4))
    seen = []
    hook = model.encoder.net.register_forward_pre_hook(
        lambda _, args, named: seen.append(named["edge_index"]), with_kwargs=True
    )
    model(training_batch(model, data))
    hook.remove()
    counts = seen[0][1].bincount()
    assert counts[:4].tolist() == [5] * 4 and set(counts[4:].tolist()) == {2}
    expected = model.predict(data, True)
    monkeypatch.setattr("zoo.training.layerwise.SPILL_SHARE", 0)
    monkeypatch.setattr("zoo.training.layerwise.CPU_CHUNK_VALUES", 20_000)
    torch.testing.assert_close(model.predict(data, True), expected)


def test_a_file_in_the_working_folder_trains_on_two_devices_and_tests_elsewhere(cli, monkeypatch):
    Path("my_nets.py").write_text(Path(nets.__file__).read_text())
    command = [sys.executable, "-P", "-m", "zoo", "fit", "--model", "my_nets.Lazy", *BRIEFLY]
    devices = ["--trainer.devices=2", "--trainer.accelerator=cpu", "--run_dir=run"]
    done = subprocess.run([*command, *devices], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    monkeypatch.setattr(sys, "path", list(sys.path))
    cli("test", "--ckpt_path=run", "--output=test.json")
    run, test = (json.loads(Path(name).read_text()) for name in ("run/result.json", "test.json"))
    assert test["metrics"]["test/loss"] == pytest.approx(run["metrics"]["test/loss"], rel=1e-5)


def test_an_instance_is_trained_in_place_and_says_what_a_new_process_needs(monkeypatch):
    net, data = nets.Net(16, 4, gain=3.0), Synthetic(60)
    before = net.first.lin.weight.clone()
    expected = fitted(Module(net), data).predict(data, True)
    assert not net.first.lin.weight.equal(before)
    torch.testing.assert_close(zoo.load("model.ckpt").predict(data, True), expected)
    monkeypatch.setattr(plain_models, "_INSTANCES", {})
    with pytest.raises(UsageError, match=r"its arguments \(width, gain\) are unknown"):
        zoo.load("model.ckpt")
    again = Module.load_from_checkpoint("model.ckpt", net=nets.Net(16, 4, gain=3.0))
    torch.testing.assert_close(again.predict(data, True), expected)


def test_a_local_class_may_take_a_data_object():
    class Tutorial(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = GCNConv(16, 4)

        def forward(self, data):
            return self.conv(data.x, data.edge_index).log_softmax(1)

    model = fitted(Module(Tutorial), data := Synthetic(60))
    torch.testing.assert_close(zoo.load("model.ckpt").predict(data), model.predict(data))


def test_weights_for_each_node_tie_a_module_to_its_graph():
    model = fitted(Module(f"{STOCK}.LINKX"), Synthetic(60))
    with pytest.raises(UsageError, match="cannot run on another graph"):
        model.predict(Synthetic(60, num_edges=100))


def test_ignored_weights_are_found():
    model = Module(f"{STOCK}.GraphSAGE")
    model.attach(Given(make_graph(20, 50, weighted=True)))
    assert model.unread == ("edge weights",)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model Module", "needs a class"),
        ("--model nowhere.Net", "cannot be imported"),
        (f"--model {NET} --model.net_args.depth 3", "its arguments: width, gain"),
        (f"--model {NET} --model.layers 3", "no argument num_layers"),
        (f"--model {NET} --data.fanout [2]", f"{NET} cannot be sampled"),
        (f"--model {STOCK}.SignedGCN", "fails on a small graph"),
        ("--model torch.nn.Linear", "cannot be built"),
    ],
)
def test_mistakes_are_named(cli, flags, message):
    assert message in cli("fit", *BRIEFLY, *flags.split(), expect=2).stderr


def test_a_benchmark_keeps_nets_and_layers_apart(cli):
    models = [NET, f"{STOCK}.GIN", "SAGEConv", "LEConv"]
    cli(
        "bench", "--models", *models, "--datasets=KarateClub", "--seeds=1", "--output=b", BRIEFLY[2]
    )
    methods = {NET, f"{STOCK}.GIN", "PyG(SAGEConv)", "PyG(LEConv)"}
    assert set(pd.read_csv("b/summary.csv")["method"]) == methods


def test_a_modules_own_arguments_can_be_tuned(cli):
    space = "{model.net_args.width: [3, 5]}"
    cli("tune", "--model", NET, *BRIEFLY, "--trials=2", "--output=t", "--space", space)
    cli("fit", "--config=t/best.yaml", "--run_dir=run")
    assert zoo.load("run").encoder.net.first.out_channels in (3, 5)

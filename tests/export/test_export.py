import json
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

import zoo
from datamodules import Molecules, PyGDataset, Synthetic, UsageError
from zoo.export.files import export
from zoo.nn.whole import Scaling
from zoo.testing.shapes import SHAPES

FIT = ["fit", "--data", "Synthetic", "--data.num_nodes", 60, "--data.num_features", 5]
FIT += ["--trainer.max_epochs", 3, "--run_dir", "run"]
SHORT = {"trainer": {"max_epochs": 1}, "quiet": True}
BUSY = {"hidden": 6, "layers": 2, "norm": "batch", "residual": True, "jump": "cat", "l2": True}
# The model and its arguments, the data's options, and whether edges have weights.
CASES = {
    "gcn": ("GCN", {}, {"scaling": "row"}, True),
    "gcn-options": ("GCN", BUSY | {"directed": True}, {"direction": "forward"}, True),
    "vanilla": ("VanillaGNN", {}, {"direction": "reverse", "scaling": "l2"}, False),
    "mlp": ("MLP", {}, {"task": "regression", "log_target": True, "scaling": "standard"}, False),
    "mean": ("GraphSAGE", {"aggregator": "mean"}, {}, True),
    "sum": ("GraphSAGE", {"aggregator": "sum"}, {"task": "regression"}, False),
    "max": ("GraphSAGE", {"aggregator": "max"}, {"direction": "forward"}, False),
    "pool": ("GraphSAGE", {"aggregator": "pool"}, {"task": "embedding"}, False),
    "gat": ("GAT", {"heads": 2}, {}, True),
    "gps": ("GPS", {"layers": 1}, {}, False),
    "grand": ("GRAND", {"steps": 2, "norm": "batch"}, {}, False),
    "appnp": ("APPNP", {"steps": 2}, {"direction": "reverse"}, False),
    "gcnii": ("GCNII", {"layers": 2}, {"direction": "forward"}, True),
}


@pytest.fixture(scope="module", autouse=True)
def one_table_of_operators():
    """Each export to ONNX would parse the source of every operator again."""
    if find_spec("onnxscript"):
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))


def graph(nodes, edges, weighted=False):
    inputs = {"x": torch.randn(nodes, 5) + 1, "edge_index": torch.randint(nodes, (2, edges))}
    return inputs | ({"edge_weight": torch.rand(edges)} if weighted else {})


def built(case):
    torch.manual_seed(0)
    name, arguments, options, weighted = CASES[case]
    model = getattr(zoo.models, name)(**arguments)
    data = Data(**graph(30, 60, weighted), y=torch.randint(3, (30,)))
    model.attach(PyGDataset(data, **options))
    with torch.no_grad():
        for parameter in model.parameters():  # Biases start at zero, where mistakes would hide.
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def run_onnx(path, inputs):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    return torch.from_numpy(session.run(None, {k: v.numpy() for k, v in inputs.items()})[0])


@pytest.mark.parametrize("case", CASES)
def test_onnx_matches_the_model_at_any_size(case):
    pytest.importorskip("onnxruntime")
    model = built(case)
    export(model, "model.onnx")
    for size in ((1, 3), (9, 0), (12, 150), (3000, 9000)):
        inputs = graph(*size, model.spec.weighted)
        expected = model.predict(Data(**inputs), probabilities=True)
        assert_close(run_onnx("model.onnx", inputs), expected, rtol=1e-4, atol=1e-4)


def test_repeated_edges_add_up_and_the_heavier_direction_counts():
    export(built("gcn"), "model.pt2")
    run, x = torch.export.load("model.pt2").module(), torch.rand(3, 5)
    edges = torch.tensor([[0, 0, 1, 1], [1, 1, 0, 2]])
    repeated = run(x, edges, torch.tensor([2.0, 3.0, 4.0, 1.0]))
    assert_close(repeated, run(x, edges[:, 2:], torch.tensor([5.0, 1.0])))


def test_a_pt2_file_runs_without_the_package(cli):
    cli(*FIT, "--model", "GCN", "--data.scaling", "standard", "--trainer.precision", "64-true")
    out = cli("export", "--ckpt_path", "run", "--output", "served/model.pt2").stdout
    assert "float32 (nodes, 5)" in out
    inputs = graph(500, 2000)
    torch.save(tuple(inputs.values()), "inputs.pt")
    script = (
        "import sys; sys.modules['zoo'] = sys.modules['datamodules'] = None; import torch;"
        "files = {'zoo.json': ''};"
        "model = torch.export.load('served/model.pt2', extra_files=files).module();"
        "torch.save(model(*torch.load('inputs.pt')), 'output.pt'); print(files['zoo.json'])"
    )
    about = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert (about["format_version"], about["class_names"]) == (1, ["0", "1", "2", "3"])
    expected = zoo.load("run/best.ckpt").predict(Data(**inputs), probabilities=True)
    assert_close(torch.load("output.pt"), expected.float())


def test_an_onnx_file_names_its_axes_and_describes_itself(cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    cli(*FIT, "--model", "GraphSAGE", "--data.task", "regression")
    assert cli("export", "--ckpt_path", "run/best.ckpt", "--output", "model.onnx").stderr == ""
    session = onnxruntime.InferenceSession("model.onnx")
    shapes = {port.name: port.shape for port in session.get_inputs() + session.get_outputs()}
    assert shapes == {"x": ["nodes", 5], "edge_index": [2, "edges"], "values": ["nodes"]}
    about = json.loads(session.get_modelmeta().custom_metadata_map["zoo.json"])
    assert (about["model"], about["task"]) == ("GraphSAGE", "regression")
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "run"]


def test_a_model_that_cannot_be_exported_says_so(cli):
    cli(*FIT, "--model", "GraphSAGE", "--model.aggregator", "lstm")
    error = cli("export", "--ckpt_path", "run", "--output", "model.pt2", expect=2).stderr
    assert "cannot be exported" in error and error.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_what_needs_the_sampler_points_to_the_server():
    for model, data in [
        (zoo.models.GraphSAGE(), SHAPES["linked tables"][0]("classification")),
        (zoo.models.GCN(link_decoder="ncn"), Synthetic(60, task="link")),
    ]:
        model.attach(data)
        with pytest.raises(UsageError, match=r"sampler\. Use `zoo serve`"):
            export(model, "model.pt2")


@pytest.mark.parametrize("options", ["--data.num_classes=2 --ensemble=2", "--data.num_classes=3"])
def test_trees_export_to_onnx(cli, options):
    cli(*FIT, "--model", "Trees", "--keep=last", *options.split())
    assert ".onnx" in cli("export", "--ckpt_path", "run", "--output", "m.pt2", expect=2).stderr
    cli("export", "--ckpt_path", "run", "--output", "m.onnx")
    inputs = graph(300, 900)
    expected = zoo.load("run").predict(PyGDataset(Data(**inputs), accept_drift=True), True)
    assert len(expected.unique()) > 20
    assert_close(run_onnx("m.onnx", inputs), expected, rtol=1e-4, atol=1e-4)


def test_a_blend_of_trees_and_a_transformer_exports_for_molecules(cli, request):
    file = request.config.rootpath / "tests/fixtures/release-0.2/first/molecules.csv"
    data = {"file": file, "smiles": "smiles", "target": "solubility"}
    members = []
    for name, settings in {"Trees": {"hops": 1}, "GPS": {"layers": 1, "walk_encoding": 3}}.items():
        run = zoo.fit({"class_path": name, **settings}, data, run_dir=name, **SHORT)
        settled = dict(run.model.constructor_arguments)
        members.append({"model": name, "settings": settled, "weight": 0.5, "run": name})
    blend = zoo.fit(zoo.models.Blend(members), data, **SHORT)
    names = export(blend.model, "m.onnx")["inputs"]
    view = blend.model.attach(Molecules(**data))
    one = view.sampler.graphs.taking(np.array([7]))
    given = {"x": one.features, "edge_index": one.edges.astype(int), "edge_attr": one.edge_features}
    given["graph_features"] = view.dataset.rows.features[7:8]
    given["fingerprints"] = view.sampler.graphs.fingerprints(np.array([7]))
    inputs = {name: torch.tensor(scipy.sparse.csr_array(given[name]).toarray()) for name in names}
    expected = blend.model.predict(Molecules(**data))[7:8]
    assert_close(run_onnx("m.onnx", inputs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["LightGCN", "LabelPropagation"])
def test_a_model_of_one_graph_exports_as_a_lookup_by_node(cli, name):
    cli(*FIT, "--model", name)
    cli("export", "--ckpt_path", "run", "--output", "m.pt2")
    about = {"zoo.json": ""}
    found = torch.export.load("m.pt2", extra_files=about).module()(torch.tensor([59, 3]))
    assert json.loads(about["zoo.json"])["node_ids"] == list(range(60))
    assert_close(found, zoo.load("run").predict(Synthetic(60, num_features=5), True)[[59, 3]])


def test_a_recommender_is_pointed_to_the_server(cli, request):
    views = request.config.rootpath / "examples/films/views.csv"
    data = {"edges": views, "source_column": "user_id", "destination_column": "film_id"}
    run = zoo.fit("Popular", data | {"bipartite": True, "time_column": "date"}, quiet=True)
    assert "zoo serve" in cli("export", "--ckpt_path", run.dir, "--output=m.pt2", expect=2).stderr


def test_a_blend_with_label_propagation_takes_any_graph_and_its_labelled_nodes(cli):
    data, members = Synthetic(60, num_features=5), []
    for name in ("LabelPropagation", "MLP"):
        settings = {"steps": 2} if name == "LabelPropagation" else {}
        run = zoo.fit({"class_path": name, **settings}, data, run_dir=name, **SHORT)
        settled = dict(run.model.constructor_arguments)
        members.append({"model": name, "settings": settled, "weight": 0.5, "run": name})
    blend = zoo.fit(zoo.models.Blend(members), data, run_dir="run", **SHORT)
    cli("export", "--ckpt_path", "run", "--output", "m.pt2")
    files = {"zoo.json": ""}
    module = torch.export.load("m.pt2", extra_files=files).module()
    labelled = pd.Index(json.loads(files["zoo.json"])["labelled_ids"]).get_indexer(range(60))
    inputs = data.graph.features, data.graph.edges.astype(int), labelled
    assert_close(module(*map(torch.tensor, inputs)), blend.model.predict(data, True))


def test_a_knowledge_graphs_file_scores_triples_as_predict_does(cli):
    rows = [(f"e{n % 9}", f"r{n % 2}", f"e{n % 7}") for n in range(60)]
    pd.DataFrame(rows, columns=["head", "relation", "tail"]).to_csv("kg.csv", index=False)
    flags = ["--data=Triples", "--data.train=kg.csv", "--trainer.max_epochs=2", "--run_dir=run"]
    cli("fit", "--model=RotatE", "--model.hidden=8", *flags)
    cli("export", "--ckpt_path", "run", "--output", "m.pt2")
    cli("predict", "--ckpt_path", "run", "--pairs", "kg.csv", "--output", "scores.csv")
    files = {"zoo.json": ""}
    module = torch.export.load("m.pt2", extra_files=files).module()
    about, scores = json.loads(files["zoo.json"]), pd.read_csv("scores.csv")
    entity, relation = about["node_ids"].index, about["relation_names"].index
    triples = [[entity(h), relation(r), entity(t)] for h, r, t in scores.iloc[:, :3].to_numpy()]
    assert_close(module(torch.tensor(triples)), torch.tensor(scores["score"]).float())


def test_a_blend_of_networks_exports_with_its_calibration():
    members = [{"model": m, "settings": {}, "weight": 0.5, "run": "unused"} for m in ("GCN", "MLP")]
    model, inputs = zoo.models.Blend(members), graph(40, 90)
    model.attach(PyGDataset(Data(**graph(30, 60), y=torch.arange(30) % 3)))
    raw = model.predict(Data(**inputs), probabilities=True)
    model.task.calibration = {"temperature": 0.5, "offsets": [1.0, 0.0, -1.0]}
    export(model, "model.pt2")
    expected = (2 * raw.log() + torch.tensor([1, 0, -1])).softmax(1)
    assert_close(torch.export.load("model.pt2").module()(*inputs.values()), expected)


def test_a_file_that_disagrees_is_not_kept(monkeypatch):
    Path("model.pt2").write_text("the earlier export")
    monkeypatch.setattr(Scaling, "forward", lambda _, x: x)
    with pytest.raises(UsageError, match="outputs differ"):
        export(built("gcn"), "model.pt2")
    assert [path.read_text() for path in Path().iterdir()] == ["the earlier export"]


def test_a_step_that_depends_on_values_is_refused(monkeypatch):
    monkeypatch.setattr(Scaling, "forward", lambda _, x: x if x.sum() > 0 else -x)
    with pytest.raises(UsageError, match="every graph size"):
        export(built("mlp"), "model.pt2")


def test_the_output_is_checked_first(cli, monkeypatch):
    flags = ["export", "--ckpt_path", "none", "--output"]
    assert ".pt2 or .onnx" in cli(*flags, "model.pt", expect=2).stderr
    monkeypatch.setattr("zoo.export.files.find_spec", lambda _: None)
    assert "gnn-zoo[onnx]" in cli(*flags, "model.onnx", expect=2).stderr

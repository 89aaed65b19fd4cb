import pandas as pd
import pytest
import torch
from torch_geometric.datasets import KarateClub

import zoo
from tests.api.test_fit import QUICK, frames


def test_the_frame_is_what_the_command_writes(cli):
    tables = frames()
    for name, frame in tables.items():
        frame.to_csv(f"{name}.csv", index=False)
    files = {"edges": "edges.csv", "nodes": "nodes.csv", "target": "club"}
    run = zoo.fit("GCN", files, **QUICK)
    cli("predict", "--ckpt_path", run.dir, "--threshold", 0.4, "--output", "command.parquet")
    expected = pd.read_parquet("command.parquet")
    pd.testing.assert_frame_equal(zoo.predict(run, threshold=0.4), expected)
    pd.testing.assert_frame_equal(zoo.predict(run.dir, tables, threshold=0.4), expected)
    with pytest.raises(zoo.UsageError, match=r"^`top_k` needs"):
        zoo.predict(run, top_k=3)


def test_a_data_object_predicts_as_the_model_does():
    data = KarateClub()[0]
    run = zoo.fit("GCN", "KarateClub", **QUICK)
    data.x = torch.rand(34, run.model.spec.num_features, generator=torch.manual_seed(0))
    frame = zoo.predict(run.dir, data)
    found = torch.tensor(frame.filter(like="prob_").to_numpy()).float()
    torch.testing.assert_close(found, run.model.predict(data, probabilities=True))


def test_a_run_remembers_its_frames_but_its_folder_cannot():
    run = zoo.fit("GCN", frames() | {"target": "club"}, **QUICK)
    pd.testing.assert_frame_equal(zoo.predict(run), zoo.predict(run.dir, frames()))
    with pytest.raises(zoo.UsageError, match="Give it again"):
        zoo.predict(run.dir)


def test_pairs_may_be_a_frame():
    run = zoo.fit("GCN", {"class_path": "KarateClub", "task": "link"}, **QUICK)
    best = zoo.predict(run, top_k=1)
    again = zoo.predict(run, pairs=best[["source", "target"]])
    assert list(again["score"]) == pytest.approx(list(best["score"]), abs=1e-5)

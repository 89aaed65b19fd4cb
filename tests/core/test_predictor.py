import numpy as np
import pandas as pd
import pytest

import zoo
from datamodules import Synthetic
from tests.runs.support import epochs
from zoo.predictor import Predictor
from zoo.reports.explaining import explain
from zoo.runs.embedding import Grouping, embed


def test_a_predictor_without_a_trainer_answers_as_the_commands_do(cli):
    data = ("--data=Synthetic", "--data.num_nodes=40", "--data.num_features=4")
    cli("fit", "--model=GCN", *data, *epochs(2), "--run_dir=run")
    predictor = Predictor.of(zoo.load("run"), Synthetic(40, None, 4))
    explainer, explanations = explain(predictor, ["3"])
    answers = {
        ("predict",): predictor.table(),
        ("embed", "--group_by=class"): embed(predictor, Grouping(group_by="class")).table,
        ("explain", "--nodes=3"): explainer.table(explanations),
    }
    for command, table in answers.items():
        cli(*command, "--ckpt_path=run", "--output=out.parquet")
        pd.testing.assert_frame_equal(table.to_pandas(), pd.read_parquet("out.parquet"))
    classes = predictor.table()["prediction"].to_numpy().astype(int)
    np.testing.assert_array_equal(predictor.predict(), classes)
    with pytest.raises(zoo.UsageError, match="needs a link model"):
        predictor.table(top_k=3)

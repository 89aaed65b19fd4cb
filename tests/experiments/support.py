"""Shared by the tests of experiments. Worker processes import it by name."""

import os

import pandas as pd

TINY = ["--data.num_nodes", "80", "--trainer.max_epochs", "3"]


def read_csv(path):
    return pd.read_csv(path)


def runs_of(scores, metric="test/acc", **columns):
    """A results table from each method's scores by seed. `None` is a failed run."""
    from zoo.experiments import results

    setting = {"data": "Cora", "task": "classification", "split": "public", "split_index": 0}
    return results.as_frame(
        [
            setting
            | {"model": model, "seed": seed, "epochs": 10, "seconds": 1.0, metric: value}
            | {"status": "failed" if value is None else "ok"}
            | columns
            for model, values in scores.items()
            for seed, value in enumerate(values)
        ]
    )


def square_or_die(job, device):
    if job == 2:
        os._exit(9)
    return job * job, os.getpid()

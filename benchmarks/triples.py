"""CPU seconds until ComplEx reaches a validation MRR of 0.94 on UMLS, against PyKEEN.

    python benchmarks/triples.py [--seeds 5] [--threads 1]

Each side reads the copy of UMLS that ships with PyKEEN, builds its model, trains, and validates
after every epoch. Each warms up untimed. The zoo has its defaults. PyKEEN has the quickest of
twelve settings that were tried, with inverse relations, cross entropy over all entities, the N3
penalty and Adagrad. The ratio is that of the two training loops. `zoo.fit` also checks a
configuration and keeps a run's folder, and is shown beside them.
"""

import argparse
import gc
import logging
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from harness import print_header, print_row
from lightning.pytorch import Callback, Trainer, seed_everything
from pykeen.datasets import umls
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import ComplEx
from pykeen.training import LCWATrainingLoop, TrainingCallback

import zoo
from datamodules import Triples

GOAL, MAX_EPOCHS, LEAST_RATIO = 0.94, 100, 3
FILES = umls.UMLS_TRAIN_PATH, umls.UMLS_VALIDATE_PATH, umls.UMLS_TEST_PATH


class Watch(Callback):
    """Notes the seconds, with and without validation, the epochs and the MRR up to the goal."""

    def __init__(self, goal: float) -> None:
        self.goal, self.start, self.validating, self.epochs = goal, time.process_time(), 0.0, 0

    def __deepcopy__(self, memo):
        return self

    def reached(self, began: float, mrr: float) -> bool:
        now = time.process_time()
        self.validating, self.epochs = self.validating + now - began, self.epochs + 1
        self.outcome = now - self.start, now - self.start - self.validating, self.epochs, mrr
        return mrr >= self.goal

    def on_validation_start(self, trainer, model):
        self.began = time.process_time()

    def on_validation_end(self, trainer, model):
        if trainer.state.fn == "fit":
            mrr = float(trainer.callback_metrics["val/mrr"])
            trainer.should_stop = self.reached(self.began, mrr)


def with_trainer(seed: int, watch: Watch) -> None:
    seed_everything(seed)
    trainer = Trainer(
        accelerator="cpu", max_epochs=MAX_EPOCHS, callbacks=[watch], logger=False,
        num_sanity_val_steps=0, enable_checkpointing=False, enable_progress_bar=False,
        enable_model_summary=False,
    )  # fmt: skip
    trainer.fit(zoo.models.ComplEx(), datamodule=Triples(*FILES))


def with_fit(seed: int, watch: Watch) -> None:
    trainer = {"callbacks": [watch], "accelerator": "cpu"}
    with tempfile.TemporaryDirectory() as folder:
        settings = {"seed_everything": seed, "trainer": trainer, "run_dir": folder}
        zoo.fit("ComplEx", Triples(*FILES), quiet=True, **settings)


def with_pykeen(seed: int, watch: Watch) -> None:
    class Validate(TrainingCallback):
        def post_epoch(self, epoch, epoch_loss, **_):
            began = time.process_time()
            ranks = RankBasedEvaluator(metrics=["mrr"], add_defaults=False).evaluate(
                model, val, additional_filter_triples=[train, test], batch_size=1024, use_tqdm=False
            )
            if watch.reached(began, ranks.get_metric("both.realistic.mrr")):
                raise StopIteration

    data = umls.UMLS(create_inverse_triples=True)
    train, val, test = (p.mapped_triples for p in (data.training, data.validation, data.testing))
    model = ComplEx(
        triples_factory=data.training,
        embedding_dim=256,
        loss="crossentropy",
        regularizer="powersum",
        regularizer_kwargs={"weight": 0.005, "p": 3.0},
        entity_initializer=partial(torch.nn.init.normal_, std=0.1),
        relation_initializer=partial(torch.nn.init.normal_, std=0.1),
        random_seed=seed,
    )
    loop = LCWATrainingLoop(
        model=model,
        triples_factory=data.training,
        optimizer=torch.optim.Adagrad(model.parameters(), 0.1),
        automatic_memory_optimization=False,
    )
    with suppress(StopIteration):
        loop.train(data.training, MAX_EPOCHS, 64, callbacks=Validate(), use_tqdm=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")

    sides = {"zoo, Trainer": with_trainer, "zoo.fit": with_fit, "PyKEEN": with_pykeen}
    outcomes = {name: [] for name in sides}
    for train in sides.values():
        train(0, Watch(0))
    gc.freeze()  # PyKEEN collects garbage in its loop, and would search all that the zoo imports.
    for seed in range(args.seeds):  # The sides take turns, so drift hits them alike.
        for name, train in sides.items():
            train(seed, watch := Watch(GOAL))
            outcomes[name].append(watch.outcome)

    print_header("Means over seeds", "side", "CPU seconds", "without validation", "epochs", "MRR")
    for name, runs in outcomes.items():
        columns = np.transpose(runs)
        print_row([name, *(f"{each.mean():.3g} ± {each.std():.2g}" for each in columns)])
    ours, whole, theirs = (np.mean(runs, axis=0)[0] for runs in outcomes.values())
    met = theirs / ours >= LEAST_RATIO and min(run[3] for run in outcomes["zoo, Trainer"]) >= GOAL
    print(
        f"\nPyKEEN takes {theirs / ours:.1f}× the time, and {theirs / whole:.1f}× that of zoo.fit."
    )
    print(f"Target ({LEAST_RATIO}×): {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

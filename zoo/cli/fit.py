"""`zoo fit`: train or resume, then test."""

from zoo.cli import class_help
from zoo.config.console import print_file
from zoo.config.flags import split
from zoo.runs.libraries import load_libraries

USAGE = """
usage: zoo fit --model NAME --data NAME [flags]
       zoo fit --recipe NAME [flags]
       zoo fit --ckpt_path RUN [flags]
       zoo fit --refit RUN [flags]
       zoo fit --init_from RUN [--data NAME] [flags]

Train a model, stop early on validation, and test the best epoch.

  --model NAME          a name from `zoo list models`, or a class path
  --data NAME           a name from `zoo list data`, or a class path
  --model.X, --data.X   their settings; `--model.help GCN` and `--data.help Cora` list them
  --trainer.X           any setting of Lightning's Trainer; `--trainer.help` lists them
  --optimizer NAME      a torch optimiser, with --optimizer.X for its arguments
  --lr_scheduler NAME   a torch scheduler, with --lr_scheduler.X for its arguments
  --recipe NAME         start from a recipe in `zoo list recipes`
  --config FILE         read settings from YAML; flags override it, and it overrides a recipe
  --print_config        print the settings as YAML, and do not train
  --seed_everything N   the seed of the weights, dropout and sampling (default 0)
  --run_dir DIR         where to save (default: a new folder in ./runs)
  --patience N          stop after N epochs with no better validation score; 0 never stops
  --monitor val/NAME    the metric that picks the best epoch; any metric of the task
  --keep best|last      which epoch to keep in best.ckpt and test (default best)
  --calibrate BOOL      fit probabilities or intervals to the validation split (default true)
  --coverage P          the share of true values that a regression's intervals hold (default 0.9)
  --wandb PROJECT       log to Weights & Biases
  --ckpt_path CKPT      resume from a checkpoint, or from a run folder's last one
  --refit RUN           train RUN's model anew on every labelled example, for its kept epochs
  --init_from RUN       fine-tune RUN's model on new data, or for a new target or task
  --freeze true         with --init_from, train the head alone
  --ensemble N          train N seeds on one split, and predict their mean and its `std`
  --safe false          build the classes, callbacks and loggers that someone else's run names

examples:
  zoo fit --model GCN --data KarateClub
  zoo fit --model GAT --data Synthetic --model.hidden 32 --trainer.max_epochs 5 --run_dir runs/gat
  zoo fit --ckpt_path runs/gat --trainer.max_epochs 10

Your own tables, here from the example files:
  zoo fit --model GraphSAGE --data TableGraph --data.edges examples/churn/edges.csv \\
    --data.nodes examples/churn/nodes.csv --data.target churned
"""


def main(args: list[str]) -> None:
    flags = split(args)
    if class_help.wanted(flags):
        return class_help.show(USAGE, flags)
    load_libraries()

    from zoo.config.resolved import dump, resolve
    from zoo.runs.run import train

    settings = [arg for arg in args if arg.partition("=")[0] != "--print_config"]
    config = resolve(settings)
    if settings == args:
        train(config)
    else:
        print_file(dump(config.stored()))

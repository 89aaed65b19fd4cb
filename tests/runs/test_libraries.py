"""A process of the zoo's own imports little, and users' code in it misses nothing."""

import subprocess
import sys
from pathlib import Path

CALLBACK = """
import sys
import torch, torchmetrics
from lightning.pytorch import Callback

class Notes(Callback):
    def on_train_end(self, trainer, module):
        self.trainer, self.file = trainer, open("notes.txt", "w")  # In a cycle, and never closed.
        unused = {"matplotlib", "scipy.signal", "scipy.stats", "torch_geometric"}
        print(sorted(unused & set(sys.modules)), file=self.file)
        figure, axes = torchmetrics.MeanMetric().plot(torch.tensor(0.5))
        import matplotlib.pyplot, scipy.signal
        print(type(figure) is matplotlib.pyplot.Figure, axes.lines[0].get_ydata(), file=self.file)
        print(scipy.signal.convolve([1, 2], [1, 1]), file=self.file)
"""


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_callback_has_the_libraries_that_the_run_did_without():
    Path("notes.py").write_text(CALLBACK)
    flags = "--model GCN --data Synthetic --trainer.max_epochs 1 --trainer.callbacks notes.Notes"
    code = "import sys, zoo.cli; assert zoo.cli.main() == 0 and 'wandb' not in sys.modules"
    run("-c", code, "fit", *flags.split())
    assert Path("notes.txt").read_text().splitlines() == ["[]", "True [0.5]", "[1 3 2]"]


def test_a_torchmetrics_that_needs_more_gets_the_real_modules():
    Path("torch.py").touch()
    Path("torchmetrics.py").write_text(
        "import matplotlib.colors as colors\n"
        "assert colors.Colormap is object and colors.to_hex('red') == '#ff0000'\n"
        "assert colors.Colormap.__name__ == 'Colormap'"
    )
    run("-c", "from zoo.runs.deferred import import_torchmetrics as load; load()")

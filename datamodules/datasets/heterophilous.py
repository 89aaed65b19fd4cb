"""Two graphs with a few columns and a rare class (Platonov et al. 2023)."""

from typing import Any, ClassVar

from datamodules.base import GraphDataModule
from datamodules.core.graph import Graph
from datamodules.datasets.fixed_splits import check_split_options, read_heterophilous
from datamodules.storage.download import fetch


class _OneFile(GraphDataModule):
    #: `numbered` is the ten splits that come with the graph.
    splits = ("numbered", "random")
    _file: ClassVar[str]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_split_options(self, numbered=True)

    def download(self) -> None:
        fetch([self._file])

    def read(self) -> Graph:
        return read_heterophilous(self._file, self)


class Minesweeper(_OneFile):
    """A grid of 10,000 cells, of which a fifth hold a mine. Half show their neighbours' count."""

    _file = "heterophilous-graphs/data/minesweeper.npz"


class Tolokers(_OneFile):
    """11,758 crowd workers, joined by shared tasks. The target is whether one was banned."""

    _file = "heterophilous-graphs/data/tolokers.npz"

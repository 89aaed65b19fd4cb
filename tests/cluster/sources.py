"""A user's own data sets, which workers import by name."""

import os
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data, InMemoryDataset

from datamodules import Graph, GraphDataModule


class InFolder(GraphDataModule):
    """It does not say that its argument is a path."""

    def __init__(self, folder: str, **kwargs):
        super().__init__(**kwargs)
        self.folder = folder

    def read(self):
        x = np.load(Path(self.folder, "deep", "x.npy"))
        ring = np.arange(len(x))
        return Graph(np.stack([ring, np.roll(ring, 1)]), x, (x[:, 0] > 0).astype(np.int64))


class Published(InMemoryDataset):
    """Only a machine with ZOO_TEST_SOURCE can download it."""

    raw_file_names, processed_file_names = "x.npy", "graph.pt"

    def __init__(self, root):
        super().__init__(root, log=False)
        self.load(self.processed_paths[0])

    def download(self):
        np.save(self.raw_paths[0], np.load(os.environ["ZOO_TEST_SOURCE"]))

    def process(self):
        x = torch.from_numpy(np.load(self.raw_paths[0]))
        ring = torch.arange(len(x))
        graph = Data(x, torch.stack([ring, ring.roll(1)]), y=(x[:, 0] > 0).long())
        self.save([graph], self.processed_paths[0])

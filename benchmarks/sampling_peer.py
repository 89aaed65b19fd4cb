"""Serves timings of PyG's NeighborLoader. It runs in pyg-lib's own environment, without the zoo.

Each line on standard input is a JSON request, and each line on standard output its answer.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import torch
import torch_geometric
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader


def main(folder: Path) -> None:
    if not torch_geometric.typing.WITH_PYG_LIB:
        sys.exit("This environment has no pyg-lib.")
    x, edges = (torch.from_numpy(np.load(folder / f"{name}.npy")) for name in ("x", "edges"))
    data, loaders = Data(x=x, edge_index=edges.long()), {}
    for line in sys.stdin:
        request = json.loads(line)
        fanout = tuple(request["fanout"])
        if fanout not in loaders:
            loaders[fanout] = NeighborLoader(data, list(fanout), is_sorted=True)
        start = time.perf_counter()
        batch = loaders[fanout](request["seeds"])
        answer = {"seconds": time.perf_counter() - start, "nodes": batch.num_nodes}
        answer |= {"sum": batch.x.double().sum().item(), "rss": psutil.Process().memory_info().rss}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The script that a PyG user writes to score a GCN on Cora over several seeds.

python seeds_peer.py ROOT SEEDS EPOCHS [sparse]

It prints the mean test accuracy at the best validation epochs. With `sparse`, the features and
the edges are CSR tensors, so dropout touches only the features that are not zero.
"""

import sys

import torch
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCNConv
from torch_geometric.transforms import NormalizeFeatures
from torch_geometric.utils import to_torch_csr_tensor

HIDDEN, DROPOUT, LR, WEIGHT_DECAY = 64, 0.5, 0.01, 5e-4


class GCN(torch.nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.first = GCNConv(features, HIDDEN, cached=True)
        self.second = GCNConv(HIDDEN, classes, cached=True)

    def forward(self, x, edges):
        if x.is_sparse_csr:
            values = dropout(x.values(), DROPOUT, self.training)
            x = torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)
        else:
            x = dropout(x, DROPOUT, self.training)
        x = dropout(self.first(x, edges).relu(), DROPOUT, self.training)
        return self.second(x, edges)


def main(root, seeds, epochs, form="dense"):
    dataset = Planetoid(root, "Cora", transform=NormalizeFeatures())
    data, scores = dataset[0], []
    x, edges, y = data.x, data.edge_index, data.y
    if form == "sparse":
        x, edges = x.to_sparse_csr(), to_torch_csr_tensor(edges)
    for seed in range(int(seeds)):
        torch.manual_seed(seed)
        model, best, score = GCN(x.shape[1], dataset.num_classes), -1, None
        optimizer = torch.optim.Adam(model.parameters(), LR, weight_decay=WEIGHT_DECAY, fused=True)
        for _ in range(int(epochs)):
            model.train()
            optimizer.zero_grad()
            cross_entropy(model(x, edges)[data.train_mask], y[data.train_mask]).backward()
            optimizer.step()
            model.eval()
            with torch.no_grad():
                right = (model(x, edges).argmax(1) == y).float()
            if (accuracy := right[data.val_mask].mean()) > best:
                best, score = accuracy, right[data.test_mask].mean().item()
        scores.append(score)
    print(sum(scores) / len(scores))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A model of torch-geometric."""

import torch
from torch_geometric.nn.models import GCN

from workloads.tensors import ARRAYS, seeded, training

__all__ = ["ARRAYS"]


@seeded
def gcn_training(s, dtype):
    """On a graph of the size of ogbn-arxiv."""
    nodes = s(170_000)
    model, x = GCN(128, 256, 3, 40, act="gelu").to(dtype), torch.randn(nodes, 128).to(dtype)
    edges, labels = torch.randint(nodes, (2, 7 * nodes)), torch.randint(40, (nodes,))
    loss = torch.nn.CrossEntropyLoss()
    return training(model, lambda: loss(model(x, edges), labels), model.convs[0].lin.weight)

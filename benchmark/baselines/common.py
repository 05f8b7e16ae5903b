"""The inputs and the training loop that the baselines share."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.evaluation import ScaledFeatures
from torch_geometric_cold.utils import to_dense


def scaled_features(graph: Graph, device: str) -> list[Tensor]:
    parts = ScaledFeatures(graph).parts(torch.arange(graph.num_nodes))
    return [to_dense(x).to(device) for x in parts]


def sampled_views(graph: Graph, fanout: int, device: str) -> list[Tensor]:
    """Each direct view with at most :obj:`fanout` random edges into a node,
    since message passing over millions of edges is out of reach on a CPU.
    """
    views = []
    for (step,) in (path for path in graph.paths.values() if len(path) == 1):
        source, target = step.edges[:2]
        degree = target.bincount(minlength=graph.num_nodes)[target]
        # A cheap first cut leaves few edges to sort.
        kept = (torch.rand(len(target)) * degree < 3 * fanout).nonzero()[:, 0]
        kept = kept[torch.randperm(len(kept))]
        target, order = target[kept].sort(stable=True)
        rank = torch.arange(len(kept)) - torch.searchsorted(target, target)
        index = torch.stack([source[kept[order]], target])[:, rank < fanout]
        views.append(index.to(device))
    return views


def gcn_matrix(edge_index: Tensor, num_nodes: int) -> Tensor:
    edge_index, weight = gcn_norm(edge_index, num_nodes=num_nodes)
    return to_torch_csr_tensor(edge_index.flip(0), weight, num_nodes)


def fit(
    model: torch.nn.Module,
    loss: Callable[[], Tensor],
    epochs: int,
    score: Callable[[], float] | None = None,
    lr: float = 0.01,
    weight_decay: float = 0.01,
    every: int = 2,
    patience: int = 15,
) -> float:
    """Takes full-batch steps, and keeps the weights with the best
    :obj:`score`, which it returns.
    """
    optimizer = torch.optim.AdamW(
        model.parameters(), lr, weight_decay=weight_decay
    )
    best: tuple[float, int, Any] = -1.0, 0, None
    for epoch in range(1, epochs + 1):
        model.train()
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        model.eval()
        if score is not None and (epoch % every == 0 or epoch == epochs):
            with torch.no_grad():
                value = score()
            if value > best[0]:
                best = value, epoch, copy.deepcopy(model.state_dict())
            elif epoch - best[1] >= patience * every:
                break
    if best[2] is not None:
        model.load_state_dict(best[2])
    return best[0]

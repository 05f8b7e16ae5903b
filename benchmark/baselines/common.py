"""The inputs and the training loop that the baselines share."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import (
    coalesce,
    remove_self_loops,
    to_torch_csr_tensor,
)

from torch_geometric_cold.data import Graph
from torch_geometric_cold.evaluation import ScaledFeatures
from torch_geometric_cold.transforms import MultiHopTokens


def dropout(x: Tensor, p: float) -> Tensor:
    """Five times as fast on a CPU as torch's own."""
    if x.layout == torch.sparse_csr:
        return torch.sparse_csr_tensor(
            x.crow_indices(), x.col_indices(), dropout(x.values(), p), x.shape
        )
    return torch.rand_like(x).ge_(p).div_(1 - p) * x if p else x


def scaled_features(graph: Graph, device: str) -> list[Tensor]:
    parts = ScaledFeatures(graph).parts(torch.arange(graph.num_nodes))
    return [x.to_dense().to(device) for x in parts]


def token_features(graph: Graph, device: str) -> tuple[list[Tensor], Tensor]:
    """The features at the classifier's own scale, and the missing mask."""
    missing = torch.stack([m.missing for m in graph.modalities.values()], 1)
    return [8 * x for x in scaled_features(graph, device)], missing.to(device)


def hop_tokens(graph: Graph, xs: list[Tensor]) -> list[Tensor]:
    data = copy.copy(graph.data)
    Graph(data).store.update(
        {name: x.cpu() for name, x in zip(graph.modalities, xs, strict=True)}
    )
    store = Graph(MultiHopTokens(2)(data)).store
    return [store[f'{name}_hops'].to(xs[0].device) for name in graph.modalities]


def limit_edges(edges: Tensor, target: Tensor, limit: int) -> Tensor:
    """Keeps at most :obj:`limit` random ones of some edges into each node."""
    edges = edges[torch.randperm(len(edges))]
    target, order = target[edges].sort(stable=True)
    rank = torch.arange(len(edges)) - torch.searchsorted(target, target)
    return edges[order[rank < limit]]


def sampled_views(graph: Graph, fanout: int, device: str) -> list[Tensor]:
    """Each view with at most :obj:`fanout` random edges into a node, since
    message passing over millions of edges is out of reach on a CPU.
    """
    views = []
    for name, (step, *further) in graph.paths.items():
        if further:  # A view through other nodes, which random walks sample.
            target = torch.arange(graph.num_nodes).repeat(fanout)
            index = torch.stack(
                [
                    graph.views[name].step(target, torch.default_generator),
                    target,
                ]
            )
            views.append(coalesce(remove_self_loops(index)[0]).to(device))
            continue
        source, target = step.edges.source, step.edges.target
        degree = target.bincount(minlength=graph.num_nodes)[target]
        # A cheap first cut leaves few edges to sort.
        kept = (torch.rand(len(target)) * degree < 3 * fanout).nonzero()[:, 0]
        kept = limit_edges(kept, target, fanout)
        views.append(torch.stack([source[kept], target[kept]]).to(device))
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
) -> tuple[float, int]:
    """Takes full-batch steps, and keeps the weights with the best
    :obj:`score`, and returns that and its epoch.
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
    return best[:2]

"""First-draft versions of whole jobs, to time the package against."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import (
    is_undirected,
    negative_sampling,
    subgraph,
    to_dense_adj,
)

from torch_geometric_cold.data import Graph

from .common import hop_tokens, token_features
from .dense import DenseCoCoMG, DenseNTSFormer


def stepper(
    model: torch.nn.Module,
    loss: Callable[..., Tensor],
    lr: float,
    weight_decay: float = 0.0,
) -> Callable[..., None]:
    optimizer = torch.optim.AdamW(
        model.parameters(), lr, weight_decay=weight_decay, fused=True
    )

    def step(*inputs: Any) -> None:
        optimizer.zero_grad()
        loss(*inputs).backward()
        optimizer.step()

    return step


def cocomg_inputs(
    data: Any, order: int, device: str
) -> tuple[Tensor, list[Tensor]]:
    graph, proximities = Graph(data), []
    for (step,) in graph.paths.values():
        adj = to_dense_adj(
            torch.stack(step.edges[:2]).to(device),
            max_num_nodes=graph.num_nodes,
        )[0].fill_diagonal_(1)
        scale = adj.sum(1).rsqrt()
        proximities.append((scale[:, None] * adj * scale).matrix_power(order))
    x = torch.cat(
        [graph.store[name].to_dense() for name in graph.modalities], 1
    )
    return torch.nn.functional.normalize(x, 1).to(device), proximities


def cocomg_objective(
    terms: dict[str, Tensor], settings: dict[str, Any]
) -> Tensor:
    return (
        settings['alpha'] * terms['local']
        + terms['consistency']
        + settings['gamma'] * terms['decorrelation']
    )


def cocomg_step(
    x: Tensor, proximities: list[Tensor], settings: dict[str, Any]
) -> tuple[DenseCoCoMG, Callable[[], None]]:
    model = DenseCoCoMG(
        x.size(1), settings['channels'], len(proximities), settings['dropout']
    ).to(x.device)
    return model, stepper(
        model,
        lambda: cocomg_objective(
            model.loss(model(x), proximities, settings['tau']), settings
        ),
        settings['lr'],
    )


def ntsformer_step(model: Any) -> Callable[..., None]:
    def loss(xs: Any, hops: Any, missing: Tensor, y: Tensor) -> Tensor:
        terms = model.loss(model(xs, hops, missing), y)
        return (
            terms['classification'] + terms['teaching'] + terms['balance'] / 10
        )

    return stepper(model, loss, 2e-3, 1e-2)


def ntsformer_epoch(data: Any, device: str) -> Callable[[], None]:
    """One pass over the warm nodes with the paper's settings."""
    graph = Graph(data)
    xs, missing = token_features(graph, device)
    hops = hop_tokens(graph, xs)
    y = graph.labels.where(graph.mask('train_mask'), -1).to(device)
    warm = (~graph.mask('cold_mask')).nonzero()[:, 0]
    model = DenseNTSFormer([x.size(1) for x in xs], 512, int(y.max()) + 1)
    step = ntsformer_step(model.to(device))

    def epoch() -> None:
        order = warm[torch.randperm(len(warm))]
        for nodes in order.tensor_split(-(-len(warm) // 512)):
            step(
                [x[nodes] for x in xs],
                [h[nodes] for h in hops],
                missing[nodes],
                y[nodes],
            )

    return epoch


def cold_start_split(data: Any) -> Tensor:
    warm = torch.randperm(data.num_nodes, device=data.edge_index.device)[
        data.num_nodes // 5 :
    ]
    return subgraph(warm, data.edge_index, num_nodes=data.num_nodes)[0]


def edge_noise(data: Any, ratio: float) -> Tensor:
    index, size = data.edge_index, data.num_nodes
    assert is_undirected(index, num_nodes=size)
    pairs = index[:, index[0] < index[1]]
    count = round(ratio * pairs.size(1))
    kept = pairs[:, torch.randperm(pairs.size(1))[count:]]
    new = negative_sampling(index, size, 2 * count, force_undirected=True)
    return torch.cat([kept, kept.flip(0), new], dim=1)

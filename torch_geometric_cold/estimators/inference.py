from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.features.rows import read_batch
from torch_geometric_cold.ops import View
from torch_geometric_cold.utils import blocks

from .network import Network

#: A batch holds about this many feature values on a CPU, and more on a GPU.
BATCH_ELEMENTS = 2**20
GPU_FACTOR = 32
#: Narrow rows still fill the hidden layers, and wide ones are sparse.
ROW_COST = 512, 8192


def stream(
    network: Network,
    compute: Callable[[slice], Tensor],
    count: int,
    device: torch.device,
) -> Tensor:
    """Fills a result batch by batch, in float32 whatever the caller's
    autocast, so that a node's result does not depend on its batch.
    """
    cost = min(max(sum(network.widths.values()), ROW_COST[0]), ROW_COST[1])
    factor = 1 if network.device.type == 'cpu' else GPU_FACTOR
    first, *rest = list(blocks(count, cost, factor * BATCH_ELEMENTS)) or [
        slice(0, 0)
    ]
    with torch.autocast(network.device.type, enabled=False):
        head = compute(first)
        out = head.new_empty(count, head.size(1), device=device)
        out[first] = head
        for part in rest:
            out[part] = compute(part)
    return out


def from_features(
    network: Network, modalities: Sequence[Modality], index: Tensor
) -> Tensor:
    """Returns some nodes' cold results, on the device of their features."""

    def compute(part: slice) -> Tensor:
        return network(*read_batch(modalities, index[part], network.device))

    devices = [modality.source.device for modality in modalities]
    # An absent modality is on the CPU wherever the others are.
    home = next((d for d in devices if d.type != 'cpu'), devices[0])
    return stream(network, compute, len(index), home)


def fitted_views(graph: Any, names: Sequence[str]) -> dict[str, View]:
    if not isinstance(graph, Graph):
        raise ValueError("'use_edges=True' needs a graph, not features alone")
    views = {name: graph.views[name] for name in names if name in graph.views}
    # One view gone and another new is most likely a misspelt name.
    if not views or len(views) < min(len(names), len(graph.views)):
        raise ValueError(
            f"The graph has the views {list(graph.views)}, but the model was "
            f"fitted on {names}"
        )
    return views

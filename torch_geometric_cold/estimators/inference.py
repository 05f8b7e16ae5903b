from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.ops import View
from torch_geometric_cold.utils import blocks

from .network import Network

#: A batch holds about this many feature values on a CPU, where it should stay
#: in the cache, and more on a GPU.
BATCH_ELEMENTS = 2**20
#: Narrow rows still fill the hidden layers, and wide ones are sparse.
ROW_COST = 512, 1024
#: The most sequences that CUDA's fused attention takes.
GPU_ROWS = 2**16 - 1


def stream(
    network: Network,
    compute: Callable[[slice], Tensor],
    count: int,
    device: torch.device,
) -> Tensor:
    """Fills a result batch by batch, in float32 whatever the caller's
    autocast, so that a node's result does not depend on its batch.
    """
    width = sum(encoder.dense_width for encoder in network.encoders.values())
    size = BATCH_ELEMENTS // min(max(width, ROW_COST[0]), ROW_COST[1])
    if network.device.type != 'cpu':
        size = min(32 * size, GPU_ROWS)
    first, *rest = list(blocks(count, 1, size)) or [slice(0, 0)]
    with torch.autocast(network.device.type, enabled=False):
        head = compute(first)
        if not rest:
            return head.to(device)
        out = head.new_empty(count, *head.shape[1:], device=device)
        out[first] = head
        for part in rest:
            out[part] = compute(part)
    return out


def home_device(modalities: Sequence[Modality]) -> torch.device:
    """An absent modality is on the CPU wherever the others are."""
    devices = [modality.device for modality in modalities]
    return next(
        (device for device in devices if device.type != 'cpu'), devices[0]
    )


def from_features(
    network: Network, modalities: Sequence[Modality], index: Tensor | None
) -> Tensor:
    """Returns some nodes' cold results, on the device of their features."""

    def compute(part: slice) -> Tensor:
        return network(
            network.encode(modalities, part if index is None else index[part])
        )

    count = len(modalities[0] if index is None else index)
    return stream(network, compute, count, home_device(modalities))


def fitted_views(
    graph: Graph | None, names: Sequence[str], normalized: bool
) -> dict[str, View]:
    if graph is None:
        raise ValueError("'use_edges=True' needs a graph, not features alone")
    found = graph.normalized_views if normalized else graph.views
    views = {name: found[name] for name in names if name in found}
    # One view gone and another new is most likely a misspelt name.
    if not views or len(views) < min(len(names), len(found)):
        raise ValueError(
            f"The graph has the views {list(found)}, but the model was fitted "
            f"on {names}"
        )
    return views

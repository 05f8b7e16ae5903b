from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import (
    HOPS,
    MISSING,
    Modality,
    as_tensor,
    read_modalities,
)


def read_nodes(nodes: Any, widths: Mapping[str, int]) -> list[Modality]:
    """Matches what is to be predicted with a model's modalities. Those that
    are left out or :obj:`None` are absent.
    """
    if isinstance(nodes, Graph):
        found = nodes.modalities
    elif isinstance(nodes, Mapping):
        found = read_modalities(nodes)
    elif len(widths) == 1:
        found = read_modalities(dict.fromkeys(widths, nodes))
    else:
        raise ValueError(
            f"The model has the modalities {list(widths)}. Pass "
            f"a dict of them, not a single matrix"
        )

    given = list(found)
    if isinstance(nodes, Mapping):
        given = [
            str(key).removesuffix(MISSING).removesuffix(HOPS) for key in nodes
        ]
    if unknown := [name for name in given if name not in widths]:
        raise ValueError(
            f"Unknown modalities {unknown}: the model has {list(widths)}"
        )
    if not found:
        raise ValueError(
            f"No features were given, so the number of nodes is "
            f"unknown. Pass one of {list(widths)}, and mark its "
            f"absent rows in '<modality>{MISSING}'"
        )
    for name, modality in found.items():
        if modality.width != widths[name]:
            raise ValueError(
                f"'{name}' has width {modality.width}, but the "
                f"model was fitted on width {widths[name]}"
            )
    count = len(next(iter(found.values())))
    return [
        found[name] if name in found else Modality.absent(name, count, width)
        for name, width in widths.items()
    ]


def read_index(index: Any, num_nodes: int) -> Tensor:
    """Returns the positions that a mask or a list of positions names."""
    if index is None:
        return torch.arange(num_nodes)
    if isinstance(index, Sequence) and any(isinstance(i, str) for i in index):
        raise ValueError("'index' takes positions or a mask, not ids")
    index = torch.atleast_1d(as_tensor(index, 'index')).cpu()
    if index.dtype == torch.bool and index.shape == (num_nodes,):
        return index.nonzero()[:, 0]
    if (
        index.dim() > 1
        or len(index) > 0
        and (
            index.dtype == torch.bool
            or index.is_floating_point()
            or index.min() < 0
            or index.max() >= num_nodes
        )
    ):
        raise ValueError(
            f"'index' must be a bool mask of {num_nodes} nodes, "
            f"or positions from 0 to {num_nodes - 1}"
        )
    return index.long()

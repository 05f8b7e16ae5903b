from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.ops import Matrix, SparseMatrix, stack_rows, to_dense
from torch_geometric_cold.utils import blocks

from .encoder import FeatureEncoder


def all_nodes(modality: Modality) -> Tensor:
    return torch.arange(len(modality), device=modality.source.device)


def map_rows(
    compute: Callable[[Tensor], Tensor],
    nodes: Tensor,
    in_width: int,
    out_width: int,
) -> Tensor:
    """Computes a row for each node, a block at a time, on their device."""
    out = torch.empty(len(nodes), out_width, device=nodes.device)
    for part in blocks(len(nodes), min(in_width, 2**12)):  # Wider is sparse.
        out[part] = compute(nodes[part])
    return out


def sparsify(modality: Modality, scaler: FeatureEncoder) -> Modality:
    """Stores a bag of words as a sparse matrix, however it came."""
    if scaler.kind == 'dense' or isinstance(modality.source, SparseMatrix):
        return modality
    nodes = all_nodes(modality)
    source = stack_rows(
        [
            SparseMatrix.from_tensor(to_dense(modality.rows(nodes[part])))
            for part in blocks(len(nodes), modality.width)
        ]
    )
    return Modality(modality.name, source, modality.missing)


def read_batch(
    modalities: Sequence[Modality], nodes: Tensor, device: torch.device
) -> tuple[list[Matrix], Tensor]:
    """Puts some rows of each modality on the device, with the mask of the
    missing ones, :obj:`[N, M]`.
    """
    missing = [
        m.missing[nodes.to(m.missing.device)].to(device) for m in modalities
    ]
    return (
        [m.rows(nodes).to(device) for m in modalities],
        torch.stack(missing, dim=1),
    )

import os
from collections.abc import Sequence

import torch
from torch_geometric.data.datapipes import functional_transform

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import HOPS, MASS
from torch_geometric_cold.data.leaks import mark_mixed
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.ops import hop_mass, hop_means
from torch_geometric_cold.utils import allocate, require_at_least

from .base import GraphTransform


@functional_transform('multi_hop_tokens')
class MultiHopTokens(GraphTransform):
    r"""Writes :obj:`m_hops`, of shape :obj:`[N, K, d]`, for each modality
    :obj:`m`, with slice :math:`k - 1` equal to :math:`\hat{A}^k X` (functional
    name: :obj:`multi_hop_tokens`).

    :math:`\hat{A}` is the operator of :class:`~torch_geometric.nn.GCNConv`.
    Several views give the mean of their results, and absent rows send zeros.
    A view through other nodes weighs a pair by its number of paths, and is
    never built. :obj:`hop_mass_m`, :obj:`[N, K]`, gets the total weight of the
    rows in each token, by which to centre it.

    Args:
        num_hops: The number of hops :math:`K`.
        node_type: The target node type, where it cannot be told.
        metapaths: Further views, each a list of edge types.
        dtype: The tokens' type. By default float32, or float64 for float64
            features.
        mmap_dir: Holds the tokens in a temporary file under this folder
            instead of in memory.
    """

    def __init__(
        self,
        num_hops: int = 2,
        node_type: str | None = None,
        metapaths: Sequence[Metapath] | None = None,
        dtype: torch.dtype | None = None,
        mmap_dir: str | os.PathLike | None = None,
    ) -> None:
        require_at_least(1, num_hops=num_hops)
        if dtype is not None and not dtype.is_floating_point:
            raise ValueError(f"'dtype' must be floating-point (got {dtype})")
        self.num_hops = num_hops
        self.node_type = node_type
        self.metapaths = metapaths
        self.dtype = dtype
        self.mmap_dir = mmap_dir

    def update(self, graph: Graph) -> None:
        views = list(graph.views.values())
        for name, modality in graph.modalities.items():
            out = allocate(
                (graph.num_nodes, self.num_hops, modality.width),
                self.dtype or modality.dtype,
                modality.source.device,
                self.mmap_dir,
            )
            hop_means(views, modality.columns, out)
            if (
                out.dtype == torch.float16
                and out.numel() > 0
                and bool(torch.stack(out.aminmax()).isinf().any())
            ):
                raise ValueError(
                    f"The tokens of '{name}' overflow float16. "
                    f"Pass 'dtype=torch.bfloat16'"
                )
            graph.store[name + HOPS] = out
            graph.store[MASS + name] = hop_mass(
                views, modality.missing, self.num_hops
            )
        mark_mixed(graph)

import numpy as np
import torch
from torch_geometric.data.datapipes import functional_transform

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.views import rewrite_direct_views
from torch_geometric_cold.ops import rewire
from torch_geometric_cold.utils import make_generator, require_share

from .base import GraphTransform


@functional_transform('edge_noise')
class EdgeNoise(GraphTransform):
    r"""Replaces a share of each direct view's edges with random pairs that
    were not edges (functional name: :obj:`edge_noise`).

    The edge count is kept, a symmetric view stays symmetric, and self loops
    and nodes under :obj:`cold_mask` are left alone. A new edge takes the
    attributes of the one that it replaces. Repeated edges are merged first,
    their weights summed.

    Args:
        ratio: The share of the edges to replace.
        seed: Fixes the draw. Without it, :func:`torch.manual_seed` does.
        allow_removed: Whether a removed edge may be drawn again. On a dense
            view the non-edges carry the inverse signal, and only this gives
            pure noise.
        node_type: The target node type, where it cannot be told.
    """

    def __init__(
        self,
        ratio: float,
        seed: int | None = None,
        allow_removed: bool = False,
        node_type: str | None = None,
    ) -> None:
        require_share(ratio=ratio)
        self.ratio = ratio
        self.seed = seed
        self.allow_removed = allow_removed
        self.node_type = node_type

    def update(self, graph: Graph) -> None:
        cold = graph.mask('cold_mask')
        warm = torch.ones(graph.num_nodes).bool() if cold is None else ~cold
        rng = np.random.default_rng(make_generator(self.seed).initial_seed())
        rewrite_direct_views(
            graph.data,
            graph.node_type,
            lambda edges: rewire(
                edges, self.ratio, warm, self.allow_removed, rng
            ),
            keep_attributes=True,
        )

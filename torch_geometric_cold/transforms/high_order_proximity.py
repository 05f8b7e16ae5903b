from torch_geometric.data.datapipes import functional_transform

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.leaks import mark_mixed
from torch_geometric_cold.data.views import PROXIMITY_MARK, rewrite_direct_views
from torch_geometric_cold.ops import proximity
from torch_geometric_cold.utils import require_at_least

from .base import GraphTransform


@functional_transform('high_order_proximity')
class HighOrderProximity(GraphTransform):
    r"""Replaces each direct view with its proximity
    :math:`W = A A^\top A \cdots`, diagonal included, where :math:`A_{ij}` is
    the summed weight of the edges :math:`i \to j` (functional name:
    :obj:`high_order_proximity`). Other edge attributes are dropped.

    Args:
        order: The number of factors.
        normalize: Whether to use :math:`D_{out}^{-1/2} A D_{in}^{-1/2}`.
        add_self_loops: Whether a node without a self loop first gets one.
        top_k: Keeps only each row's heaviest entries, without ever holding
            the whole product.
        node_type: The target node type, where it cannot be told.
    """

    def __init__(
        self,
        order: int = 2,
        normalize: bool = False,
        add_self_loops: bool = False,
        top_k: int | None = None,
        node_type: str | None = None,
    ) -> None:
        require_at_least(1, order=order, top_k=1 if top_k is None else top_k)
        self.order = order
        self.normalize = normalize
        self.add_self_loops = add_self_loops
        self.top_k = top_k
        self.node_type = node_type

    def update(self, graph: Graph) -> None:
        mark_mixed(graph)
        rewrite_direct_views(
            graph.data,
            graph.node_type,
            lambda edges: (
                proximity(
                    edges,
                    self.order,
                    self.normalize,
                    self.add_self_loops,
                    self.top_k,
                ),
                None,
            ),
            keep_attributes=False,
        )
        graph.data.stores[0][PROXIMITY_MARK] = self.order

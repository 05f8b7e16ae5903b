from abc import abstractmethod

from torch_geometric.data import Batch
from torch_geometric.transforms import BaseTransform

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.utils import cpu_by_default


class GraphTransform(BaseTransform):
    """A transform of one graph, whose attributes are its arguments."""

    node_type: str | None

    def forward(self, data: AnyData) -> AnyData:
        if isinstance(data, Batch):
            raise ValueError(
                f"Apply '{type(self).__name__}' to each graph "
                f"before batching, not to a 'Batch'"
            )
        metapaths = getattr(self, 'metapaths', None)
        with cpu_by_default():
            graph = Graph(data, self.node_type, metapaths)
            self.update(graph)
        # PyG would guess the count from the edges, and batch by that guess.
        graph.store.num_nodes = graph.num_nodes
        return data

    @abstractmethod
    def update(self, graph: Graph) -> None:
        """Sets attributes of :obj:`graph.data`, a shallow copy whose tensors
        are still the caller's.
        """

    def __repr__(self) -> str:
        # A dataset tells a changed `pre_transform` by this text alone.
        arguments = (f'{key}={value!r}' for key, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(arguments)})"

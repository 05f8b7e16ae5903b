from abc import abstractmethod

from torch_geometric.data import Batch
from torch_geometric.transforms import BaseTransform

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.nodes import AnyData


class GraphTransform(BaseTransform):
    """A transform of one graph, whose attributes are its arguments."""

    node_type: str | None

    def forward(self, data: AnyData) -> AnyData:
        if isinstance(data, Batch):
            raise ValueError(
                f"Apply '{type(self).__name__}' to each graph "
                f"before batching, not to a 'Batch'"
            )
        self.update(
            Graph(data, self.node_type, getattr(self, 'metapaths', None))
        )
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

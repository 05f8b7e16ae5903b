from abc import abstractmethod
from typing import Any

import torch
from torch import Generator, Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.leaks import checked_cold_mask, mark_mixed
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.utils import make_generator

from .base import GraphTransform


class LearnedTransform(GraphTransform):
    """A transform that is fitted on the nodes outside :obj:`cold_mask`."""

    seed: int | None

    def update(self, graph: Graph) -> None:
        warm = Subgraph(graph, ~checked_cold_mask(graph))
        with (
            torch.autocast(warm.device.type, enabled=False),
            torch.inference_mode(False),
        ):
            found = self.learn(warm, make_generator(self.seed))
        home = next(iter(graph.modalities.values())).device
        graph.store.update(
            {key: value.to(home) for key, value in found.items()}
        )
        mark_mixed(graph, warm.keep.to(home))

    @abstractmethod
    def learn(self, warm: Subgraph, generator: Generator) -> dict[str, Any]:
        """Returns the attributes to write."""


def with_cold_zeros(warm: Subgraph, rows: Tensor) -> Tensor:
    out = rows.new_zeros(warm.graph.num_nodes, rows.size(1))
    return out.index_copy_(0, warm.nodes, rows)

from typing import Any

import torch
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.arrays import to_numpy
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.features.prepare import fit_encoders
from torch_geometric_cold.features.rows import Rows, encode_rows
from torch_geometric_cold.ops import BlockMatrix
from torch_geometric_cold.utils import make_generator


class ScaledFeatures:
    """A graph's modalities side by side, encoded as the estimators encode them,
    by statistics of the nodes outside :obj:`cold_mask`.
    """

    def __init__(self, graph: Graph) -> None:
        encoders = fit_encoders(
            Subgraph(graph, ~graph.cpu_mask('cold_mask')), make_generator(0)
        )
        self.pairs = [
            (m, encoders[name]) for name, m in graph.modalities.items()
        ]
        self.missing = torch.stack(
            [m.missing.cpu() for m, _ in self.pairs], dim=1
        )

    def parts(
        self, nodes: Tensor, hidden: Tensor | None = None
    ) -> list[BlockMatrix]:
        """Returns some rows of each modality, :obj:`hidden` ones as zeros."""
        rows = Rows.gather([encode_rows(*pair, nodes) for pair in self.pairs])
        return (rows if hidden is None else rows.hide(hidden)).features

    def __call__(self, nodes: Tensor, hidden: Tensor | None = None) -> Any:
        """Returns :meth:`parts` as one matrix for scikit-learn."""
        x = BlockMatrix.join(self.parts(nodes, hidden))
        sparse = any(encoder.is_bag for _, encoder in self.pairs)
        return to_numpy(x.to_sparse() if sparse else x.to_dense())

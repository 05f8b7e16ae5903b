"""Far nodes' features, as short vectors whose inner products compare them."""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.nodes import naming
from torch_geometric_cold.data.paths import FarNodes
from torch_geometric_cold.features.prepare import fit_encoder
from torch_geometric_cold.features.rows import EncodedModality
from torch_geometric_cold.ops import principal_basis
from torch_geometric_cold.utils import blocks, sample_rows

#: The directions that are kept of each modality.
WIDTH = 32


def read_profiles(
    graph: Graph, node_type: str, linked: Tensor, generator: Generator
) -> dict[str, Tensor]:
    """Returns as ``profiles`` a unit row for each node of a type, if they have
    features. Only the :obj:`linked` ones shape the encoding.
    """
    cpu, parts = torch.device('cpu'), []
    far = Graph(graph.data, node_type)
    for modality in FarNodes(graph.data, cpu).modalities(node_type).values():
        rows = linked[~modality.missing.cpu()[linked]]
        if modality.width == 0 or len(rows) < 2:
            continue
        seen = modality.select(rows.to(modality.device))
        with naming(node_type):
            encoder = fit_encoder(far, seen, generator)
        x = EncodedModality(modality, encoder, cpu)
        sample = x[sample_rows(rows, generator)][0].unit_rows()
        basis = None
        if sample.shape[1] > WIDTH:
            basis = principal_basis(sample, WIDTH, generator)
        chunks = (x[part][0] for part in blocks(len(x), x.row_size))
        z = torch.cat([chunk.unit_rows().project(basis) for chunk in chunks])
        parts.append((z - z[rows].mean(0)) * ~x.missing[:, None])
    return {'profiles': F.normalize(torch.cat(parts, 1))} if parts else {}

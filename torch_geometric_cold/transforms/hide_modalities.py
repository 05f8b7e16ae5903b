import torch
from torch import Generator, Tensor
from torch_geometric.data.datapipes import functional_transform

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import HOPS, MASS, MISSING
from torch_geometric_cold.data.leaks import has_mixed
from torch_geometric_cold.utils import make_generator

from .base import GraphTransform


@functional_transform('hide_modalities')
class HideModalities(GraphTransform):
    r"""NTSFormer's protocol for missing modalities: within :obj:`val_mask`
    and within :obj:`test_mask`, equal groups lose one modality each and one
    group loses none (functional name: :obj:`hide_modalities`).

    Rows are marked in :obj:`m_missing`, not erased. A node keeps its last
    modality.

    Args:
        seed: Fixes the draw. Without it, :func:`torch.manual_seed` does.
        node_type: The target node type, where it cannot be told.
    """

    def __init__(
        self, seed: int | None = None, node_type: str | None = None
    ) -> None:
        self.seed = seed
        self.node_type = node_type

    def update(self, graph: Graph) -> None:
        masks = [
            mask.cpu()
            for name in ('val_mask', 'test_mask')
            if (mask := graph.mask(name)) is not None
        ]
        if not masks:
            raise ValueError(
                "'HideModalities' needs 'val_mask' or "
                "'test_mask'. Apply 'ColdStartSplit' first"
            )
        modalities = graph.modalities.values()
        before = torch.stack([m.missing.cpu() for m in modalities], dim=1)
        missing = before.clone()
        generator = make_generator(self.seed, 1)
        for mask in masks:
            _hide(missing, mask.nonzero()[:, 0], generator)

        for modality, now, hidden in zip(
            modalities, missing.t(), (missing & ~before).t(), strict=True
        ):
            device = modality.source.device
            graph.store[modality.name + MISSING] = now.contiguous().to(device)
            if modality.source_hops is None or not bool(hidden.any()):
                continue
            if has_mixed(graph, hidden):
                raise ValueError(
                    "Apply 'HideModalities' before 'MultiHopTokens': the "
                    "hidden rows have already reached their neighbours"
                )
            for key in (modality.name + HOPS, MASS + modality.name):
                if key in graph.store:
                    values = graph.store[key]
                    rows = hidden.nonzero()[:, 0].to(values.device)
                    graph.store[key] = values.index_fill(0, rows, 0.0)


def _hide(missing: Tensor, nodes: Tensor, generator: Generator) -> None:
    count = missing.size(1)
    nodes = nodes[torch.randperm(len(nodes), generator=generator)]
    for modality in range(count):
        group = nodes[modality + 1 :: count + 1]
        missing[group[(~missing[group]).sum(1) > 1], modality] = True

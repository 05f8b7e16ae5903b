import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.graphgym import cfg
from torch_geometric.graphgym.register import register_loader

from torch_geometric_cold.data import Graph
from torch_geometric_cold.datasets import load_dataset
from torch_geometric_cold.evaluation.baseline import ScaledFeatures
from torch_geometric_cold.ops import to_dense
from torch_geometric_cold.transforms import (
    ColdStartSplit,
    HideModalities,
    HighOrderProximity,
    MultiHopTokens,
)


@register_loader('cold')
def load_cold(format: str, name: str, folder: str) -> InMemoryDataset | None:
    """Splits a dataset or graph file, and flattens it into the one
    :obj:`Data` that GraphGym expects, with all modalities in :obj:`x`.
    """
    if format != 'cold':
        return None
    data = ColdStartSplit(
        cfg.cold.num_val, cfg.cold.num_test, cfg.cold.num_labeled, cfg.seed
    )(load_dataset(name, folder))
    data = HideModalities(cfg.seed)(data)
    graph = Graph(data)
    features, nodes = ScaledFeatures(graph), torch.arange(graph.num_nodes)
    xs = [to_dense(x) for x in features.parts(nodes)]
    flat = Data(
        x=torch.cat(xs, dim=1),
        y=graph.labels,
        missing=features.missing,
        num_nodes=graph.num_nodes,
        edge_index=torch.empty(2, 0, dtype=torch.long),
    )
    for split in ('train', 'val', 'test', 'cold'):
        flat[f'{split}_mask'] = graph.mask(f'{split}_mask')
    cfg.cold.widths = [x.size(1) for x in xs]

    if cfg.model.type == 'cocomg':
        data = HighOrderProximity(cfg.cold.order, True, True, cfg.cold.top_k)(
            data
        )
        views = [
            path[0].edges
            for path in Graph(data).paths.values()
            if len(path) == 1
        ]
        flat.edge_index = torch.cat([torch.stack(e[:2]) for e in views], dim=1)
        flat.edge_weight = torch.cat([e.weight_or_ones() for e in views])
        flat.edge_type = torch.repeat_interleave(
            torch.tensor([len(e.source) for e in views])
        )
        cfg.cold.num_views = len(views)
    else:
        graph.store.update(dict(zip(graph.modalities, xs, strict=True)))
        tokens = Graph(MultiHopTokens(cfg.cold.num_hops)(data)).modalities
        flat.hops = torch.cat([m.hops(nodes) for m in tokens.values()], dim=2)

    dataset = InMemoryDataset()
    dataset.data = flat
    return dataset

from typing import Any

import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.graphgym import cfg
from torch_geometric.graphgym.register import register_loader

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.datasets import load_dataset
from torch_geometric_cold.features.neighbors import (
    nearest_neighbors,
    own_features,
)
from torch_geometric_cold.features.prepare import (
    encode_modalities,
    fit_encoders,
)
from torch_geometric_cold.ops import Edges, to_dense
from torch_geometric_cold.transforms import (
    ColdStartSplit,
    ConsensusTarget,
    EncodeFeatures,
    HideModalities,
    HighOrderProximity,
    MultiHopTokens,
    SoftLabels,
)
from torch_geometric_cold.utils import make_generator

from .config import current_recipe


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
    recipe, target, embeds = current_recipe(), None, cfg.model.type == 'cocomg'
    if embeds and recipe.guide:
        target = Graph(
            ConsensusTarget(cfg.seed, cfg.gnn.dim_inner)(data)
        ).store.z_target
    elif not embeds and recipe.soft_labels:
        soft = SoftLabels(cfg.seed, recipe.num_hops)
        target = Graph(soft(data)).store.y_soft
    neighbors = _feature_view(data, recipe) if embeds else []
    data = EncodeFeatures(cfg.seed, None if embeds else recipe.token_channels)(
        data
    )
    graph = Graph(data)
    xs = [to_dense(modality.source) for modality in graph.modalities.values()]
    flat = Data(
        x=torch.cat(xs, dim=1),
        y=graph.labels,
        target=target,
        missing=torch.stack(
            [m.missing for m in graph.modalities.values()], dim=1
        ),
        num_nodes=graph.num_nodes,
        edge_index=torch.empty(2, 0, dtype=torch.long),
    )
    for split in ('train', 'val', 'test', 'cold'):
        flat[f'{split}_mask'] = graph.mask(f'{split}_mask')
    cfg.cold.widths = [x.size(1) for x in xs]

    if embeds:
        data = HighOrderProximity(recipe.order, True, True, cfg.cold.top_k)(
            data
        )
        views = [
            path[0].edges
            for path in Graph(data).paths.values()
            if len(path) == 1
        ] + neighbors
        flat.edge_index = torch.cat([torch.stack(e[:2]) for e in views], dim=1)
        flat.edge_weight = torch.cat([e.weight_or_ones() for e in views])
        flat.edge_type = torch.repeat_interleave(
            torch.tensor([len(e.source) for e in views])
        )
        cfg.cold.num_views = len(views)
    else:
        store = Graph(MultiHopTokens(recipe.num_hops)(data)).store
        flat.hops = torch.cat(
            [store[f'{name}_hops'] for name in graph.modalities], dim=2
        )

    dataset = InMemoryDataset()
    dataset.data = flat
    return dataset


def _feature_view(data: Any, recipe: Any) -> list[Edges]:
    """The warm nodes' nearest neighbours, if the recipe has that view."""
    if not recipe.num_neighbors:
        return []
    graph, generator = Graph(data), make_generator(cfg.seed)
    warm = Subgraph(graph, ~graph.cpu_mask('cold_mask'))
    own = own_features(encode_modalities(warm, fit_encoders(warm, generator)))
    pairs = warm.nodes[nearest_neighbors(own, recipe.num_neighbors, generator)]
    return [Edges(pairs[0], pairs[1], None, (graph.num_nodes,) * 2)]

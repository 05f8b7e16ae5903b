"""The embedder after one more view, which should teach nothing new."""

from typing import Any

import torch
from torch_geometric.data import HeteroData

from experiment import Run, main
from protocol import embed, embedding_scores, labelled_graph
from torch_geometric_cold.data import Graph
from torch_geometric_cold.ops import to_dense


def with_view(data: Any, kind: str) -> HeteroData:
    graph, out = Graph(data), HeteroData()
    count = graph.num_nodes
    out['node'].update(
        {k: v for k, v in graph.store.items() if 'edge' not in k}
    )
    paths = list(graph.paths.values())
    for i, path in enumerate(paths + paths[:1] * (kind == 'duplicated')):
        far = 'node' if len(path) == 1 else f'via{i}'
        out['node', f'view{i}', far].edge_index = path[0].edges.edge_index()
    if kind == 'random':
        out['node', 'added', 'node'].edge_index = torch.randint(
            count, (2, 5 * count)
        )
    elif kind in ('coarse', 'tied to a feature'):
        x = to_dense(next(iter(graph.modalities.values())).source)
        column = x[:, ((x > 0).float().mean(0) - 0.1).abs().argmin()]
        group = (
            torch.randint(4, (count,))
            if kind == 'coarse'
            else (column > 0).long()
        )
        out['node', 'added', 'group'].edge_index = torch.stack(
            [torch.arange(count), group]
        )
    return out


def measure(run: Run) -> dict[str, float]:
    data = with_view(labelled_graph(run), run.method)
    return embedding_scores(embed(run, data), data)


if __name__ == '__main__':
    main(
        measure,
        datasets=['ACM', 'IMDB', 'Cora'],
        methods=['none', 'random', 'coarse', 'duplicated', 'tied to a feature'],
        seeds=2,
        plot=['macro_f1', 'nmi'],
    )

"""Accuracy on the cold test nodes as they get their edges back, without
retraining. They link to warm nodes only.
"""

import copy
from typing import Any

import torch

from baselines.common import limit_edges
from experiment import Run, main
from protocol import cold_scores, cold_split
from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.data import Graph


def restore_edges(data: Any, whole: Any, limit: int | None) -> Any:
    """Gives each test node up to :obj:`limit` of its edges in each relation."""
    data = copy.copy(data)
    test, cold = Graph(data).mask('test_mask'), Graph(data).mask('cold_mask')
    for store, full in zip(data.edge_stores, whole.edge_stores, strict=True):
        source, target = full.edge_index
        edges = (test[target] & ~cold[source]).nonzero()[:, 0]
        edges = limit_edges(
            edges, target, len(edges) if limit is None else limit
        )
        new = full.edge_index[:, edges]
        store.edge_index = torch.cat([store.edge_index, new, new.flip(0)], 1)
        if 'edge_type' in store:
            store.edge_type = torch.cat(
                [store.edge_type, full.edge_type[edges].repeat(2)]
            )
    return data


def measure(run: Run) -> dict[str, float]:
    whole = run.graph()
    data = cold_split(whole, run.seed)
    model = ColdStartClassifier(**run.options()).fit(data)
    scores = {}
    for limit in (0, 1, 2, 5, None):
        prediction = model.predict(
            restore_edges(data, whole, limit),
            use_edges=True,
            index=Graph(data).mask('test_mask'),
        )
        name = 'all' if limit is None else limit
        scores[f'{name} edges'] = cold_scores(prediction, data)['all']
    return scores


if __name__ == '__main__':
    main(
        measure,
        datasets=['Cora', 'IMDB'],
        methods=['default'],
        seeds=3,
        plot=['all edges'],
    )

"""A warm start on a later batch of nodes, scored on a fifth that neither fit
sees. The sweep is the share of all nodes in the first batch, and the second has
the rest of the other four fifths. The embedder is scored by a probe that was
trained on the first batch's old embeddings, as a user's stored ones would be.
"""

import copy
from typing import Any

import torch
from sklearn.linear_model import LogisticRegression

from experiment import Run, main
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.data import Graph

KINDS = {'classifier': ColdStartClassifier, 'embedder': ColdStartEmbedder}


def batches(run: Run) -> list[Any]:
    data = run.graph()
    graph = Graph(data)
    draw = torch.rand(graph.num_nodes)
    for part in ('train', 'val', 'test'):
        graph.store.pop(f'{part}_mask', None)
    masks = draw < run.value, (draw >= run.value) & (draw < 0.8), draw >= 0.8
    parts = [mask.nonzero()[:, 0] for mask in masks]
    return [
        data.subgraph({graph.node_type: nodes} if graph.node_type else nodes)
        for nodes in parts
    ]


def measure(run: Run) -> dict[str, float]:
    name, stage = run.method.split(', ')
    first, second, test = batches(run)
    model = KINDS[name](**run.options(warm_start=True)).fit(first)
    old = copy.deepcopy(model)
    if stage != 'first batch':
        model.set_params(warm_start=stage == 'warm start').fit(second)
    if name == 'classifier':
        return {'accuracy': 100 * model.score(test)}

    def labelled(embedder: Any, data: Any) -> tuple[Any, Any]:
        mask = Graph(data).labelled_mask
        return embedder.transform(data)[mask].cpu(), Graph(data).labels[mask]

    probe = LogisticRegression(alpha=0.1, max_iter=300).fit(
        *labelled(old, first)
    )
    return {'accuracy': 100 * probe.score(*labelled(model, test))}


if __name__ == '__main__':
    main(
        measure,
        datasets=['Cora', 'Facebook'],
        methods=[
            f'{name}, {stage}'
            for name in KINDS
            for stage in ('first batch', 'second batch', 'warm start')
        ],
        seeds=3,
        plot=['accuracy'],
        sweep=('first batch', [0.4, 0.7]),
    )

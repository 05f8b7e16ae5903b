"""The classifier with five labels a class, and with all of them."""

import torch

from baselines.tabular import TABULAR
from experiment import Run, main
from protocol import PUBLIC, classify, score_test_nodes
from torch_geometric_cold.data import Graph
from torch_geometric_cold.transforms import ColdStartSplit, HideModalities


def measure(run: Run) -> dict[str, float]:
    budget, method = run.method.split(': ')
    data = HideModalities(run.seed)(ColdStartSplit(seed=run.seed)(run.graph()))
    if budget == '5 a class':
        graph = Graph(data)
        nodes = graph.labelled('train_mask')
        nodes = nodes[torch.randperm(len(nodes))]
        y = graph.labels[nodes]
        kept = torch.cat([nodes[y == label][:5] for label in y.unique()])
        graph.store.train_mask = torch.isin(torch.arange(graph.num_nodes), kept)
    if method == 'default':
        return classify(run, data)
    return score_test_nodes(TABULAR[method](run, data), data)


if __name__ == '__main__':
    main(
        measure,
        datasets=PUBLIC,
        seeds=3,
        methods=[
            f'{budget}: {method}'
            for budget in ('5 a class', 'all labels')
            for method in ('default', *TABULAR)
        ],
        plot=['score'],
    )

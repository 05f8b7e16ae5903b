"""A linear probe on cold nodes' embeddings, against one on their features."""

import torch

from experiment import Run, main
from protocol import PUBLIC, cold_split, embed, masks
from torch_geometric_cold.data import Graph
from torch_geometric_cold.evaluation import ScaledFeatures, linear_probe


def measure(run: Run) -> dict[str, float]:
    data = cold_split(run.graph(), run.seed)
    graph = Graph(data)
    z = (
        embed(run, data)
        if run.method == 'embeddings'
        else ScaledFeatures(graph)(torch.arange(graph.num_nodes))
    )
    return {
        'accuracy': 100
        * linear_probe(z, graph.labels, *masks(graph))['micro_f1']
    }


if __name__ == '__main__':
    main(
        measure,
        datasets=PUBLIC,
        methods=['embeddings', 'features'],
        seeds=3,
        plot=['accuracy'],
        lead_of='embeddings',
    )

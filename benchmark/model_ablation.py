"""The classifier without each of its parts, and at other sizes."""

import copy

import torch

from baselines.common import scaled_features
from experiment import Run, main
from protocol import classify, cold_split
from torch_geometric_cold.data import Graph

METHODS = {
    'default': {},
    'one token for all modalities': {},
    'no teaching term': {'teaching': 0},
    'paper recipe, width 128': {'recipe': 'paper', 'hidden_channels': 128},
    'no experts': {'num_experts': 0},
    **{f'{count} experts': {'num_experts': count} for count in (2, 4, 8)},
    **{f'{count} layers': {'num_layers': count} for count in (1, 3, 4)},
}


def measure(run: Run) -> dict[str, float]:
    data = cold_split(run.graph(), run.seed)
    if run.method == 'one token for all modalities':
        graph = Graph(copy.copy(data))
        x = torch.cat(scaled_features(graph, 'cpu'), dim=1)
        for name in graph.modalities:
            del graph.store[name], graph.store[f'{name}_missing']
        graph.store.x, data = x, graph.data
    scores = classify(run, data, **METHODS[run.method])
    return {name: scores[name] for name in ('all', 'seconds')}


if __name__ == '__main__':
    main(
        measure,
        datasets=['synthetic'],
        methods=list(METHODS),
        seeds=2,
        plot=['all'],
    )

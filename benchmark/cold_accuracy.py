"""NTSFormer's protocol: accuracy on cold nodes, or ROC AUC for two classes, and
the time to train. 'shuffled edges' gives the edges to random other warm nodes.
"""

import functools
from dataclasses import replace
from typing import Any

import torch

from baselines.classifiers import CLASSIFIERS, NOISE_GRID, classify_with
from baselines.tabular import TABULAR
from experiment import Run, main, timed
from protocol import PUBLIC, classify, cold_split, published, score_test_nodes
from torch_geometric_cold.data import Graph


@functools.cache
def best_noise(run: Run) -> float:
    """A baseline's input dropout, chosen on one split's validation nodes."""
    data = cold_split(run.graph(), run.seed)

    def validate(noise: float) -> float:
        # Seeded here, or the choice would depend on where a run resumed.
        torch.manual_seed(run.seed)
        return classify_with(run, data, noise)[1]

    return max(NOISE_GRID, key=validate)


def shuffle_edges(data: Any) -> Any:
    graph = Graph(data)
    warm = (~graph.mask('cold_mask')).nonzero()[:, 0]
    new = torch.arange(graph.num_nodes)
    new[warm] = warm[torch.randperm(len(warm))]
    for store in data.edge_stores:
        source, target = store.edge_index
        direct = store._key is None or store._key[0] == store._key[2]
        store.edge_index = torch.stack(
            [new[source], new[target] if direct else target]
        )
    return data


def measure(run: Run) -> dict[str, float]:
    data = cold_split(run.graph(), run.seed)
    if run.method in TABULAR:
        scores, seconds = timed(lambda: TABULAR[run.method](run, data))
    elif run.method in CLASSIFIERS:
        noise = 0.5 if run.quick else best_noise(replace(run, seed=0))
        torch.manual_seed(run.seed)
        (scores, _), seconds = timed(lambda: classify_with(run, data, noise))
    elif run.method == 'paper recipe':
        return classify(run, data, recipe='paper')
    else:
        return classify(
            run, data if run.method == 'default' else shuffle_edges(data)
        )
    return score_test_nodes(scores, data) | {'seconds': seconds}


if __name__ == '__main__':
    main(
        measure,
        datasets=PUBLIC,
        seeds=5,
        methods=[
            'default',
            'shuffled edges',
            'paper recipe',
            *TABULAR,
            *CLASSIFIERS,
        ],
        plot=['score', 'seconds'],
        published=published('score'),
        lead_of='default',
    )

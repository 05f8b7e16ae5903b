"""NTSFormer's protocol: accuracy on cold nodes, by missing modality, and the
time to train. 'shuffled' gives the edges to random other warm nodes.
"""

import functools
from dataclasses import replace
from typing import Any

import torch

from baselines.classifiers import CLASSIFIERS, NOISE_GRID, classify_with
from experiment import Run, main, timed
from protocol import classify, cold_scores, cold_split, published
from torch_geometric_cold.data import Graph
from torch_geometric_cold.evaluation import FeaturesOnlyClassifier


@functools.cache
def best_noise(run: Run) -> float:
    """A baseline's input dropout, chosen on one split's validation nodes."""
    data = cold_split(run.graph(), run.seed)
    return max(NOISE_GRID, key=lambda noise: classify_with(run, data, noise)[1])


def shuffle_edges(data: Any) -> Any:
    warm = (~Graph(data).mask('cold_mask')).nonzero()[:, 0]
    new = torch.arange(Graph(data).num_nodes)
    new[warm] = warm[torch.randperm(len(warm))]
    for store in data.edge_stores:
        store.edge_index = new[store.edge_index]
    return data


def measure(run: Run) -> dict[str, float]:
    data = cold_split(run.graph(), run.seed)
    if run.method == 'logistic regression':
        model, seconds = timed(
            lambda: FeaturesOnlyClassifier(run.seed, mlp=False).fit(data)
        )
        prediction = model.predict_at(Graph(data).labelled('test_mask'))
    elif run.method in CLASSIFIERS:
        noise = 0.5 if run.quick else best_noise(replace(run, seed=0))
        torch.manual_seed(run.seed)
        (prediction, _), seconds = timed(
            lambda: classify_with(run, data, noise)
        )
    elif run.method == 'paper recipe':
        return classify(run, data, recipe='paper')
    else:
        return classify(
            run, data if run.method == 'default' else shuffle_edges(data)
        )
    return cold_scores(prediction, data) | {'seconds': seconds}


if __name__ == '__main__':
    main(
        measure,
        datasets=['Cora', 'ACM', 'DBLP', 'IMDB'],
        seeds=5,
        methods=[
            'default',
            'default, shuffled',
            'paper recipe',
            'logistic regression',
            *CLASSIFIERS,
        ],
        plot=['all'],
        published=published('all'),
    )

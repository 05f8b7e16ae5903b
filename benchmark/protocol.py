"""The papers' splits, settings and scores."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.metrics import f1_score
from torch import Tensor

from experiment import Run, percent, timed
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.data import Graph
from torch_geometric_cold.evaluation import (
    accuracy_by_missing,
    clustering_scores,
    linear_probe,
)
from torch_geometric_cold.transforms import ColdStartSplit, HideModalities

MULTIPLEX = ['ACM', 'IMDB', 'DBLP', 'Freebase']
#: The paper's recipe on 512 sampled rows of W, which is unbiased and quicker.
PAPER = {'recipe': 'paper', 'num_rows': 512}
_NAMES = 'channels', 'lr', 'epochs', 'gamma', 'alpha', 'tau', 'order', 'dropout'
_PAPER = {
    'ACM': ((256, 256, 128, 128), 0.005, 200, 0.1, 5, 1, 3, 0.5),
    'IMDB': ((256, 128, 128), 0.01, 500, 1, 1, 1, 3, 0.3),
    'DBLP': ((512, 256, 256, 128, 128), 0.001, 2000, 1, 10, 2, 3, 0.1),
    'Freebase': ((256, 256, 128), 0.001, 600, 1e-5, 10, 5, 4, 0.0),
}


def paper_settings(dataset: str) -> dict[str, Any]:
    """What CoCoMG's authors used on a dataset, or on ACM for any other."""
    return dict(zip(_NAMES, _PAPER.get(dataset, _PAPER['ACM']), strict=True))


def published(figure: str) -> dict[str, Any]:
    """The rows of the papers' main tables that give :obj:`figure`."""
    table = pd.read_csv(
        Path(__file__).with_name('published.csv'), index_col='method'
    ).dropna(subset=figure)
    return {
        dataset: part.drop(columns='dataset')
        .dropna(axis=1, how='all')
        .astype(object)
        .fillna('')
        .to_dict('index')
        for dataset, part in table.groupby('dataset')
    }


def masks(graph: Graph) -> list[Any]:
    return [graph.mask(f'{split}_mask') for split in ('train', 'val', 'test')]


def labelled_graph(run: Run) -> Any:
    """The graph with its public split, or else a random one, edges kept."""
    data = run.graph()
    graph = Graph(data)
    if graph.mask('test_mask') is None:
        split = Graph(ColdStartSplit(0.1, 0.7, seed=0)(data))
        for name in ('train_mask', 'val_mask', 'test_mask'):
            graph.store[name] = split.mask(name)
    return data


def cold_split(data: Any, seed: int) -> Any:
    """NTSFormer's protocol."""
    return HideModalities(seed)(ColdStartSplit(0.1, 0.1, 0.2, seed)(data))


def embed(run: Run, data: Any, **settings: Any) -> Tensor:
    return ColdStartEmbedder(**run.options(**settings)).fit_transform(data)


def embedding_scores(z: Tensor, data: Any) -> dict[str, float]:
    """Every method's rows are clustered at unit length, as ours come."""
    graph = Graph(data)
    return percent(
        linear_probe(z, graph.labels, *masks(graph))
        | clustering_scores(
            F.normalize(z), graph.labels, graph.mask('test_mask')
        )
    )


def paper_probe(z: Tensor, data: Any) -> float:
    """The Macro-F1 of the authors' probe: a linear layer under Adam, read at
    its best validation epoch, averaged over ten runs.
    """
    graph = Graph(data)
    y, z, (train, val, test) = graph.labels, z.cpu(), masks(graph)
    layer = torch.nn.Linear(z.size(1), 10 * (int(y.max()) + 1))
    optimizer = torch.optim.Adam(layer.parameters(), 0.01)
    guesses = []
    for _ in range(100):
        out = layer(z).unflatten(1, (-1, 10))
        optimizer.zero_grad()
        F.cross_entropy(out[train], y[train, None].expand(-1, 10)).backward()
        optimizer.step()
        guesses.append(out.argmax(1))
    guess = torch.stack(guesses)
    best = (guess[:, val] == y[val, None]).sum(1).argmax(0)
    return 10 * sum(
        f1_score(y[test], guess[epoch, test, i], average='macro')
        for i, epoch in enumerate(best)
    )


def cold_scores(prediction: Tensor, data: Any) -> dict[str, float]:
    """Scores the predictions for the test nodes, in order."""
    graph = Graph(data)
    test = graph.mask('test_mask')
    scores = accuracy_by_missing(
        prediction,
        graph.labels[test],
        {
            name: modality.missing[test]
            for name, modality in graph.modalities.items()
        },
    )
    return percent(scores if len(scores) > 2 else {'all': scores['all']})


def classify(run: Run, data: Any, **settings: Any) -> dict[str, float]:
    model = ColdStartClassifier(**run.options(**settings))
    _, seconds = timed(lambda: model.fit(data))
    prediction = model.predict(data, index=Graph(data).mask('test_mask'))
    return cold_scores(prediction, data) | {'seconds': seconds}

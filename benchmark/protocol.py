"""The papers' splits, settings and scores."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from experiment import Run, percent, timed
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.data import Graph
from torch_geometric_cold.estimators.embedder.recipe import RECIPES
from torch_geometric_cold.evaluation import clustering_scores, linear_probe
from torch_geometric_cold.transforms import ColdStartSplit, HideModalities

MULTIPLEX = ['ACM', 'IMDB', 'DBLP', 'Freebase']
PUBLIC = [
    'Cora',
    'Facebook',
    'BlogCatalog',
    'Tolokers',
    'Squirrel',
    'ACM',
    'DBLP',
    'IMDB',
]
#: The paper's recipe on 512 sampled rows of W, which is unbiased and quicker.
PAPER = {'recipe': 'paper', 'num_rows': 512}


def paper_recipe(dataset: str) -> str:
    """What CoCoMG's authors used on a dataset, or on ACM for any other."""
    name = f'paper-{dataset.lower()}'
    return name if name in RECIPES else 'paper'


def paper_settings(dataset: str) -> dict[str, Any]:
    return vars(RECIPES[paper_recipe(dataset)])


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


def standardised_probe(z: Tensor, data: Any) -> float:
    """The Macro-F1 of a logistic regression on standardised columns."""
    graph = Graph(data)
    y, z = graph.labels.numpy(), z.cpu().numpy()
    train, val, test = (mask.numpy() for mask in masks(graph))
    z = StandardScaler().fit(z[train]).transform(z)
    models = [
        LogisticRegression(alpha=1 / c, max_iter=300).fit(z[train], y[train])
        for c in (0.01, 0.1, 1, 10)
    ]
    best = max(models, key=lambda model: model.score(z[val], y[val]))
    return 100 * f1_score(y[test], best.predict(z[test]), average='macro')


def class_score(scores: Any, y: Tensor) -> float:
    """Accuracy, or for two classes ROC AUC, from a score for each class."""
    scores, y = torch.as_tensor(scores).cpu(), y.cpu()
    if scores.size(1) == 2:
        return 100 * float(roc_auc_score(y, scores[:, 1] - scores[:, 0]))
    return 100 * float((scores.argmax(1) == y).float().mean())


def score_test_nodes(scores: Any, data: Any) -> dict[str, float]:
    """Takes the test nodes' scores, in order."""
    graph = Graph(data)
    return {'score': class_score(scores, graph.labels[graph.mask('test_mask')])}


def by_class_id(proba: Any, classes: Any) -> Tensor:
    out = torch.zeros(len(proba), int(max(classes)) + 1)
    out[:, classes] = torch.as_tensor(proba).float().cpu()
    return out


def classify(run: Run, data: Any, **settings: Any) -> dict[str, float]:
    model = ColdStartClassifier(**run.options(**settings))
    _, seconds = timed(lambda: model.fit(data))
    proba = model.predict_proba(data, index=Graph(data).mask('test_mask'))
    return score_test_nodes(by_class_id(proba, model.classes_), data) | {
        'seconds': seconds
    }

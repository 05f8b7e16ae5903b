"""Raw text and images, with and without pretrained encoders, beside logistic
regressions whose penalty and scaling are chosen on the validation nodes.
'Posters' is a folder under the root, with a 'films.csv' of the columns 'title',
'genres' and 'poster'.
"""

import copy
import functools
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize
from torch_geometric.data import Data

from experiment import Run, main, timed
from raw_text import nouns
from tiny_encoders import tiny_encoder
from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.data import from_table
from torch_geometric_cold.transforms import ColdStartSplit

TEXT, IMAGE = 'sentence-transformers/all-MiniLM-L6-v2', 'facebook/dinov2-small'
METHODS = [
    'encoders',
    'embeddings by hand',
    'regression on embeddings',
    'no encoder',
    'regression on n-grams',
]


@functools.lru_cache(1)
def raw_table(run: Run) -> tuple[pd.DataFrame, dict[str, str], Any]:
    """The rows with their class `y`, each column's encoder, and the edges."""
    if run.quick or run.dataset == 'WordNet':
        table, edges = nouns(run)
        text = tiny_encoder(run.out / 'tiny', 'text') if run.quick else TEXT
        return table, dict.fromkeys(['gloss', 'words'], text), edges
    folder = Path(run.root, run.dataset)
    if run.dataset == 'Facebook':
        graph = run.graph()
        path = folder / 'raw' / 'facebook_target.csv'
        table = pd.read_csv(path, keep_default_na=False).assign(y=graph.y)
        return table, {'page_name': TEXT}, graph.edge_index
    table = pd.read_csv(folder / 'films.csv')
    table['poster'] = f'{folder}/' + table.poster
    table['y'] = table.genres.str.split('|').str[0]
    return table, {'title': TEXT, 'poster': IMAGE}, torch.zeros(2, 0).long()


@functools.lru_cache(2)
def table_graph(run: Run, is_encoded: bool) -> Any:
    table, encoders, edges = raw_table(run)
    columns = [name for name in encoders if is_encoded or name != 'poster']
    data = from_table(
        table, columns, label='y', encoders=encoders if is_encoded else None
    )
    data['item', 'to', 'item'].edge_index = edges
    return data


def split(data: Any, per_class: int | None, seed: int) -> Any:
    data = ColdStartSplit(0.1, 0.2, seed=seed)(copy.copy(data))
    store = data['item']
    nodes = store.train_mask.nonzero()[:, 0].numpy()
    nodes = np.random.default_rng(seed).permutation(nodes)
    rank = pd.Series(nodes).groupby(store.y.numpy()[nodes]).cumcount()
    store.train_mask[nodes[rank >= (per_class or len(nodes))]] = False
    return data


def regression(forms: Iterable[Any], store: Any) -> float:
    y = store.y.numpy()
    train, val, test = (
        store[f'{part}_mask'].numpy() for part in ('train', 'val', 'test')
    )
    scores = []
    for x in forms:
        model, best = LogisticRegression(max_iter=200, warm_start=True), 0.0
        for alpha in (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.001):
            model.set_params(alpha=alpha).fit(x[train], y[train])
            scores.append([model.score(x[m], y[m]) for m in (val, test)])
            if scores[-1][0] < best - 0.005:
                break
            best = max(best, scores[-1][0])
    return max(scores, key=lambda pair: pair[0])[1]


def n_grams(texts: pd.DataFrame, train: np.ndarray) -> Any:
    vectorizer = TfidfVectorizer(
        analyzer='char_wb', ngram_range=(2, 5), sublinear_tf=True
    )
    columns = (texts[name] for name in texts if name != 'poster')
    parts = [vectorizer.fit(x[train]).transform(x) for x in columns]
    return sp.hstack(parts, 'csr')


def measure(run: Run) -> dict[str, float]:
    budget, method = run.method.split(': ')
    whole = replace(run, method='', seed=0)
    table, encoders, _ = raw_table(whole)
    data = table_graph(whole, method in METHODS[:3])
    data = split(data, 5 if budget == '5 a class' else None, run.seed)
    store, names = data['item'], [f'x_{name}_embedding' for name in encoders]
    if method == 'embeddings by hand':
        kept = 'y', 'cold_mask', 'train_mask', 'val_mask', 'test_mask'
        keys = *kept, *names, *(f'{name}_missing' for name in names)
        edges = data['item', 'to', 'item'].edge_index
        data = Data(edge_index=edges, **{key: store[key] for key in keys})

    def fit_and_score() -> float:
        if method == 'regression on n-grams':
            x = n_grams(table[list(encoders)], store.train_mask.numpy())
            return regression([x], store)
        if method == 'regression on embeddings':
            x = np.hstack([normalize(store[name]) for name in names])
            return regression(
                [x, StandardScaler().fit_transform(x) / 20], store
            )
        return ColdStartClassifier(**run.options()).fit(data).score(data)

    score, seconds = timed(fit_and_score)
    return {'score': 100 * score, 'seconds': seconds}


if __name__ == '__main__':
    main(
        measure,
        datasets=['Facebook', 'WordNet'],
        methods=[f'{x}: {m}' for x in ('5 a class', 'all') for m in METHODS],
        seeds=3,
        plot=['score', 'seconds'],
    )

"""WordNet's raw text, beside a linear SVM on TF-IDF whose C is chosen on the
validation nodes. Times include reading the text, and one value of C.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from experiment import Run, main, timed
from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.data import from_table
from torch_geometric_cold.datasets import WordNetDataset
from torch_geometric_cold.datasets.wordnet import read_nouns
from torch_geometric_cold.transforms import ColdStartSplit

BUDGETS = {'1% labelled': 0.01, 'all labelled': None}
COLUMNS = ['gloss', 'words']


def nouns(run: Run) -> tuple[pd.DataFrame, Any]:
    if run.quick:
        graph = run.graph()
        words = [f'w{y} v{i % 7}' for i, y in enumerate(graph.y.tolist())]
        texts = dict.fromkeys(COLUMNS, words)
        return pd.DataFrame(texts | {'y': graph.y}), graph.edge_index
    texts, y, edge_index = read_nouns(
        Path(WordNetDataset(run.root, 'WordNet').raw_dir)
    )
    return pd.DataFrame(texts | {'y': y}), edge_index


def svm(table: pd.DataFrame, store: Any) -> dict[str, float]:
    train, val, test = (
        table[store[f'{part}_mask'].numpy()]
        for part in ('train', 'val', 'test')
    )
    encoder = make_column_transformer(
        *((TfidfVectorizer(sublinear_tf=True), name) for name in COLUMNS),
        sparse_threshold=1,
    )
    x, reading = timed(lambda: encoder.fit_transform(train))
    fits = [
        timed(lambda c=c: LinearSVC(C=c, random_state=0).fit(x, train.y))
        for c in (0.1, 0.3, 1, 3)
    ]
    x_val = encoder.transform(val)
    model, seconds = fits[np.argmax([m.score(x_val, val.y) for m, _ in fits])]
    score = model.score(encoder.transform(test), test.y)
    return {'score': 100 * score, 'seconds': reading + seconds}


def measure(run: Run) -> dict[str, float]:
    budget, method = run.method.split(': ')
    table, edge_index = nouns(run)
    kinds = dict.fromkeys(COLUMNS, 'text')
    data, reading = timed(
        lambda: from_table(table, COLUMNS, label='y', kinds=kinds)
    )
    data['item', 'to', 'item'].edge_index = edge_index
    share = 0.2 if run.quick else BUDGETS[budget]
    data = ColdStartSplit(0.1, 0.1, share, run.seed)(data)
    if method == 'linear SVM':
        return svm(table, data['item'])
    model, seconds = timed(
        lambda: ColdStartClassifier(**run.options()).fit(data)
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / 'model.pt')
        megabytes = path.stat().st_size / 1e6
    return {
        'score': 100 * model.score(data),
        'seconds': reading + seconds,
        'megabytes': megabytes,
    }


if __name__ == '__main__':
    main(
        measure,
        datasets=['WordNet'],
        methods=[
            f'{x}: {m}' for x in BUDGETS for m in ('default', 'linear SVM')
        ],
        seeds=3,
        plot=['score', 'seconds', 'megabytes'],
    )

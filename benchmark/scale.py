"""Time and peak memory of default fits on synthetic data, each in a process of
its own. The data's own memory is counted. 'two-views' has 128 features and 10
edges a node in each view. 'mapped' has one such view, and its features in a
file. 'table' is a raw table of books, and its time includes 'from_table'.
'database' has the books' authors in a second table, and includes 'from_tables'.
'Goodreads' has the shape of Goodreads-NC at 685,294 nodes: 7.2 million pairs
and two modalities of width 768.
"""

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch

from baselines import wide
from experiment import Run, main, timed
from protocol import class_score
from synthetic_table import TABLE_FEATURES, synthetic_table
from timing import best_times
from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
)
from torch_geometric_cold.data import from_table, from_tables
from torch_geometric_cold.datasets import synthetic_graph
from torch_geometric_cold.evaluation import clustering_scores

KINDS = {
    'embedder': ColdStartEmbedder,
    'classifier': ColdStartClassifier,
    'link predictor': ColdStartLinkPredictor,
}
COLD = 5000


def graph(run: Run, count: int) -> Any:
    if run.dataset == 'Goodreads':
        return synthetic_graph(
            count, 11, 1, {'x_text': 768, 'x_image': 768}, 21.1
        )
    views = 1 if run.dataset == 'mapped' else 2
    data = synthetic_graph(
        count, 5, views, {'x': 128}, signal=2.5, distractors=8
    )
    if run.dataset == 'mapped':
        with tempfile.TemporaryFile() as file:
            data.x.numpy().tofile(file)
            data.x = torch.from_numpy(
                np.memmap(file, np.float32, 'r+', shape=(count, 128))
            )
        del data.edge_type
    return data


def mlp(run: Run, data: Any) -> dict[str, float]:
    """Learns the labels alone. It needs dense features."""
    rank = data.train_mask.cumsum(0)
    data.train_mask &= ~data.cold_mask
    data.val_mask = data.train_mask & (rank > 0.975 * rank[-1])
    data.train_mask &= ~data.val_mask
    scores, seconds = timed(lambda: wide.mlp(wide.WideProblem(data, run, 0.3)))
    accuracy = class_score(scores, data.y[data.test_mask])
    return {'seconds': seconds, 'accuracy': accuracy}


def fit(run: Run) -> dict[str, float]:
    count, reading = 500 if run.quick else run.value, 0.0
    if run.dataset == 'table':
        table = synthetic_table(count)
        data, reading = timed(
            lambda: from_table(
                table,
                TABLE_FEATURES,
                label='genre',
                relations=['author', 'readers'],
            )
        )
        store, one = data['item'], table[:1]
    elif run.dataset == 'database':
        table = synthetic_table(count)
        authors = table.drop_duplicates('author')
        nodes = {
            'item': {
                'table': table,
                'features': ['price'],
                'label': 'genre',
                'relations': ['author'],
            },
            'author': {
                'table': authors,
                'id': 'author',
                'features': ['title'],
                'relations': ['country'],
            },
        }
        data, reading = timed(lambda: from_tables(nodes))
        store, one = data['item'], table[:1]
    else:
        store = data = graph(run, count)
        store.train_mask = torch.arange(count) % 5 == 0
        one = {key: data[key][:1] for key in data.keys() if key[0] == 'x'}
    store.cold_mask = store.test_mask = cold = torch.arange(count) < min(
        COLD, count // 10
    )
    if run.method == 'MLP':
        return mlp(run, data)
    model, seconds = timed(lambda: KINDS[run.method](**run.options()).fit(data))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    scores = {
        'seconds': reading + seconds,
        'peak_gb': peak * (1 if sys.platform == 'darwin' else 1024) / 1e9,
    }

    call = getattr(model, 'predict_frame', None) or model.transform
    scores['ms'] = 1e3 * best_times(lambda: call(one), budget=0.5)[0]
    if run.dataset == 'database' and run.method == 'classifier':
        rows = table[cold.numpy()]  # Which name their authors.
        scores['accuracy'] = 100 * model.score(rows, rows.genre)
    elif run.method == 'classifier':
        scores['accuracy'] = 100 * model.score(data)
    elif run.method == 'embedder':
        scores['nmi'] = (
            100
            * clustering_scores(
                model.transform(data, index=cold), store.y[cold]
            )['nmi']
        )
    return scores


def measure(run: Run) -> dict[str, float]:
    if run.quick:  # A new process spends seconds on imports.
        return fit(run)
    with ProcessPoolExecutor(1, get_context('spawn')) as pool:
        return pool.submit(fit, run).result()


if __name__ == '__main__':
    main(
        measure,
        datasets=['two-views'],
        methods=[*KINDS, 'MLP'],
        seeds=1,
        plot=['seconds', 'peak_gb', 'ms', 'accuracy'],
        log=True,
        sweep=('nodes', [10**4, 10**5, 10**6]),
    )

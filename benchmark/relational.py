"""New DBLP authors who come with none of their papers, one, or all (1,000). A
fifth of the authors is labelled. 'DBLPGraph' is read as a graph with
'use_edges', and 'DBLPTables' from raw rows that list their papers.
"""

import copy
import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from torch_geometric.data import HeteroData

from baselines.relational import (
    Authors,
    first_links,
    hetero_sage,
    logistic_on_means,
)
from experiment import Run, main, timed
from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.data.arrays import to_numpy
from torch_geometric_cold.datasets import RelationalDataset
from torch_geometric_cold.datasets.relational import read_tables
from torch_geometric_cold.transforms import ColdStartSplit

WRITES, IN = ('author', 'writes', 'paper'), ('paper', 'in', 'venue')


def tiny() -> HeteroData:
    data, area = HeteroData(), torch.arange(400) % 4
    data['author'].x, data['author'].y = torch.rand(200, 4), area[:200]
    data['paper'].x = torch.eye(4)[area] + torch.rand(400, 4)
    data['venue'].num_nodes = 8
    data[WRITES].edge_index = torch.arange(400) % torch.tensor([[200], [400]])
    data[IN].edge_index = torch.arange(400) % torch.tensor([[400], [8]])
    return data


@functools.lru_cache(1)
def graphs(run: Run) -> tuple[HeteroData, HeteroData]:
    whole = tiny() if run.quick else run.graph()
    return whole, ColdStartSplit(0.1, 0.3, 0.2, run.seed)(whole)


@functools.lru_cache(1)
def fitted(run: Run) -> tuple[ColdStartClassifier, float]:
    return timed(
        lambda: ColdStartClassifier(**run.options()).fit(graphs(run)[1])
    )


def matrix(data: HeteroData, key: Any) -> sp.csr_matrix:
    shape = data[key[0]].num_nodes, data[key[2]].num_nodes
    index = data[key].edge_index.numpy()
    return sp.csr_matrix((np.ones(index.shape[1], np.float32), index), shape)


def own_encoding(run: Run, data: HeteroData, warm: Any) -> list[Any]:
    """The authors' and the papers' TF-IDF, fitted on the warm ones."""
    authors, papers = ~data['author'].cold_mask.numpy(), warm.getnnz(0) > 0
    if 'x' in data['author']:
        return [
            TfidfTransformer().fit(x[rows]).transform(x)
            for name, rows in (('author', authors), ('paper', papers))
            for x in [to_numpy(data[name].x)]
        ]
    raw = Path(RelationalDataset(run.root, run.dataset).raw_dir)
    titles = read_tables(raw)['paper']['title'].to_numpy()
    words = TfidfVectorizer().fit(titles[papers]).transform(titles)
    return [sp.csr_matrix(np.ones((len(authors), 1))), words]


def default(run: Run, data: HeteroData, known: Any) -> Any:
    model, test = fitted(run)[0], data['author'].test_mask
    if model.schema_ is not None:
        ids = np.array(data['paper'].node_id)
        papers = [ids[row.indices].tolist() for row in known[test.numpy()]]
        return model.predict(pd.DataFrame({'paper': papers}))
    data = copy.copy(data)
    data[WRITES].edge_index = torch.tensor(np.stack(known.nonzero()))
    return model.predict(data, use_edges=True, index=test)


def measure(run: Run) -> dict[str, float]:
    fit = replace(run, method='', value=None)
    whole, data = graphs(fit)
    count = run.value
    warm, rng = matrix(data, WRITES), np.random.default_rng(run.seed)
    known = warm + first_links(matrix(whole, WRITES) - warm, count, rng)
    y, store = data['author'].y.numpy(), data['author']
    masks = [store[f'{part}_mask'].numpy() for part in ('train', 'val', 'test')]
    if run.method == 'default':
        guess, seconds = to_numpy(default(fit, data, known)), fitted(fit)[1]
    else:
        own, words = own_encoding(run, data, warm)
        task = Authors(own, words, matrix(data, IN), warm, known, y, *masks)
        guess, seconds = timed(
            lambda: (
                logistic_on_means(task, count, run.seed)
                if run.method == 'logistic regression on means'
                else hetero_sage(task, count, run.seed, run.epochs(60))
            )
        )
    return {'accuracy': 100 * (guess == y[masks[2]]).mean(), 'seconds': seconds}


if __name__ == '__main__':
    main(
        measure,
        datasets=['DBLPGraph', 'DBLPTables'],
        methods=[
            'default',
            'logistic regression on means',
            'to_hetero(GraphSAGE)',
        ],
        seeds=5,
        plot=['accuracy', 'seconds'],
        sweep=('papers', [1, 0, 1000]),
    )

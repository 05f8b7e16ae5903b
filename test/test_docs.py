import re
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.datasets import Planetoid

from helpers import ROOT, python
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.data import from_tables
from torch_geometric_cold.evaluation import linear_probe
from torch_geometric_cold.transforms import ColdStartSplit

PAGES = {
    path.name: blocks
    for path in [ROOT / 'README.md', *sorted((ROOT / 'docs').glob('*.md'))]
    if (
        blocks := re.findall(
            r'```python\n(.*?)```', path.read_text('utf-8'), re.S
        )
    )
}


@pytest.mark.parametrize('page', PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec('\n'.join(PAGES[page]), {})


def test_the_imdb_guide(real_data, tmp_path):
    examples = ROOT / 'docs' / 'examples'
    films = pd.read_csv(real_data / 'IMDB' / 'raw' / 'movie_metadata.csv')
    films[::4].to_csv(table := tmp_path / 'films.csv')  # Encoding is slow.
    assert (
        'features only'
        in python(examples / 'imdb_train.py', table, cwd=tmp_path).stdout
    )
    film = 'Red Strike', 'explosion|commando|martial arts|car chase'
    assert python(
        examples / 'imdb_serve.py', *film, cwd=tmp_path
    ).stdout.startswith('Action')


def test_dblp_goes_from_its_files_to_a_model(real_data, tmp_path, monkeypatch):
    page = (ROOT / 'docs' / 'databases.md').read_text('utf-8')
    shutil.copytree(real_data / 'DBLPTables' / 'raw', tmp_path / 'raw')
    monkeypatch.chdir(tmp_path / 'raw')
    scope = {
        'pd': pd,
        'from_tables': from_tables,
        'ColdStartClassifier': partial(ColdStartClassifier, epochs=2),
    }
    exec(re.search(r'```py\n(.*?)```', page, re.S)[1], scope)
    rows = scope['writes'].groupby('author').agg(list).loc[scope['authors'].id]
    found = ColdStartClassifier.load('model.pt').predict_frame(rows)
    assert (found.prediction.to_numpy() == scope['authors'].area).mean() > 0.94


def test_the_own_loops_come_close_to_the_estimators(real_data):
    _, classify, embed, _ = PAGES['own_loop.md']
    scope, gaps = {}, []
    exec(PAGES['own_loop.md'][0], scope)
    for seed in range(6):
        data = scope['split'] = ColdStartSplit(num_labeled=0.2, seed=seed)(
            Planetoid(real_data, 'Cora')[0]
        )
        for loop in (classify, embed):  # Neither's draws depend on the other.
            torch.manual_seed(seed)
            exec(loop, scope)
        y, cold = data.y, data.cold_mask
        predictions = (
            scope['prediction'],
            ColdStartClassifier(seed, 'cpu').fit(data).predict(data)[cold],
        )
        embeddings = scope['z'], ColdStartEmbedder(seed).fit_transform(data)
        scores = [
            [float((found == y[cold]).float().mean()) for found in predictions],
            [
                linear_probe(z, y, data.train_mask, data.val_mask, cold)[
                    'micro_f1'
                ]
                for z in embeddings
            ],
        ]
        gaps.append(np.diff(scores))
    classifier_gap, embedder_gap = np.mean(gaps, axis=0)[:, 0]
    assert classifier_gap < 0.01 and embedder_gap < 0.01

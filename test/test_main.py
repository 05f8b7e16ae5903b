import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers import BOOK_FEATURES, books, python, whole_graph
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.__main__ import main
from torch_geometric_cold.cli.table_files import read_table
from torch_geometric_cold.data import save_graph
from torch_geometric_cold.datasets import load_dataset
from torch_geometric_cold.evaluation import (
    FeaturesOnlyClassifier,
    clustering_scores,
)
from torch_geometric_cold.evaluation.comparison import compare_accuracy
from torch_geometric_cold.transforms import ColdStartSplit


def scores(out, *arguments):
    main([*map(str, arguments), '--out', str(out)])
    return json.loads((out / 'scores.json').read_text())


def test_a_graph_file_without_labels(tmp_path):
    data = whole_graph()
    del data.y
    save_graph(data, tmp_path / 'graph.pt')
    found = scores(tmp_path / 'out', tmp_path / 'graph.pt')
    assert (
        list(found) == ['embedder']
        and found['embedder']['model']['neighbor_auc'] > 0.55
    )
    assert ColdStartEmbedder.load(tmp_path / 'out' / 'embedder.pt').transform(
        data
    ).shape == (300, 64)


def test_errors_are_one_line(tmp_path):
    for name in ('table.csv', 'graph.pt'):
        (tmp_path / name).write_text('a,b\n')
    for arguments, message in (
        (['nothing'], 'neither a file nor'),
        ([tmp_path / 'graph.pt'], 'not a graph file'),
        ([tmp_path / 'table.csv'], '--features'),
        ([tmp_path / 'table.csv', '--features', 'c'], "no column 'c'"),
    ):
        with pytest.raises(SystemExit, match=message):
            main(list(map(str, arguments)))


def test_the_demonstration_shows_the_gain(capsys):
    main(['--seed', '3'])
    out = capsys.readouterr().out
    assert (
        'synthetic' in out and 'The graph helped' in out and 'A new node' in out
    )
    assert 'python -m torch_geometric_cold' in out.splitlines()[-1]


def test_models_are_saved_first_and_no_old_file_stays(tmp_path, monkeypatch):
    data = whole_graph()
    del data.y
    save_graph(data, tmp_path / 'graph.pt')
    (out := tmp_path / 'out').mkdir()
    for name in ('classifier.pt', 'scores.json', 'report.png', 'notes.txt'):
        (out / name).write_text('old')
    monkeypatch.setattr('torch_geometric_cold.cli.fit.neighbor_auc', None)
    with pytest.raises(TypeError):
        scores(out, tmp_path / 'graph.pt')
    assert sorted(path.name for path in out.iterdir()) == [
        'embedder.pt',
        'notes.txt',
    ]


@pytest.mark.parametrize('suffix', ['csv', 'parquet'])
def test_from_a_table_to_a_file_of_predictions(suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in (('old', books(200)), ('new', books(40, seed=1))):
        table['genre'] = table.genre.replace('crime', '=1+1')
        getattr(table, f'to_{suffix}')(f'{name}.{suffix}', index=False)
    Path('edges.csv').write_text('000001x,000002x\n000002x,000003x\n')
    options = (
        '--id isbn --label genre --relations author --edges edges.csv'.split()
    )
    assert list(
        scores(
            Path('out'), f'old.{suffix}', '--features', *BOOK_FEATURES, *options
        )
    ) == ['classifier']

    main(
        [
            'predict',
            'out/classifier.pt',
            f'new.{suffix}',
            '--out',
            f'found.{suffix}',
        ]
    )
    found = getattr(pd, f'read_{suffix}')(f'found.{suffix}')
    expected = table.genre.replace(
        '=1+1', "'=1+1" if suffix == 'csv' else '=1+1'
    )
    assert (
        found.isbn.tolist() == table.isbn.tolist()
        and (found.prediction == expected).mean() > 0.8
    )
    with pytest.raises(SystemExit, match='overwrite'):
        main(
            [
                'predict',
                'out/classifier.pt',
                f'new.{suffix}',
                '--out',
                f'new.{suffix}',
            ]
        )


def test_numbers_and_links_from_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    books(200).to_csv('books.csv')
    found = scores(
        Path('out'),
        'books.csv',
        *'--features title price genre --target rating'.split(),
        *'--relations author --links'.split(),
    )
    assert found['regressor']['metrics']['r2']['model'] > 0.6
    assert (
        found['links'][0]['scores']['model']['recall'] > 0.6
    )  # Chance is a third.
    main(
        'predict out/links.pt books.csv -k 2 --view author --out '
        'links.csv'.split()
    )
    assert pd.read_csv('links.csv')[['row', 'rank']].to_numpy()[
        :3
    ].tolist() == [[1, 1], [1, 2], [2, 1]]


@pytest.mark.parametrize(
    'text',
    [
        'id,name\n007,"Lee, Ann"\nNA,\n',
        '\ufeffid;name\r\n007;Lee, Ann\r\n;\r\nNA;NULL\r\n',
        'Export of May\n\n ID \tName\t\n007\tLee, Ann\t\nNA\t\t\n',
    ],
)
def test_a_csv_as_people_save_it(text, tmp_path):
    (tmp_path / 'table.csv').write_text(text, 'utf-8', newline='')
    table = read_table(tmp_path / 'table.csv', ['id', 'name'], 'utf-8-sig')
    assert table.to_dict('list') == {
        'id': ['007', 'NA'],
        'name': ['Lee, Ann', None],
    }


@pytest.mark.parametrize(
    'content, message',
    [
        (b'id,name\n1,Lee, Ann\n', 'line 2: it has 3 cells'),
        (b'id,name\n1,"Lee\n', 'line 2'),
        (b'id,name\n1,\xe9\n', '--encoding'),
        (b'', 'empty'),
        (b'id,name\n1,a\nTotal,\n', 'totals'),
    ],
)
def test_a_broken_csv_names_its_fault(content, message, tmp_path):
    (tmp_path / 'table.csv').write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / 'table.csv', ['id', 'name'], 'utf-8-sig')


def test_acm(real_data):
    """Over 3,600 cold nodes, enough to show a lead of one point."""
    whole, ours, plain = load_dataset('ACM', real_data), [], []
    for seed in range(3):
        data = ColdStartSplit(0.1, 0.4, 0.1, seed)(whole)
        test = data['paper'].test_mask
        for right, model in (
            (ours, ColdStartClassifier(seed)),
            (plain, FeaturesOnlyClassifier()),
        ):
            right += (model.fit(data).predict(data) == data['paper'].y)[
                test
            ].tolist()
    assert compare_accuracy(np.array(ours), np.array(plain)).low > 0.005
    z = ColdStartEmbedder(0).fit_transform(data)
    assert (
        np.mean(ours) > 0.89
        and clustering_scores(z, data['paper'].y, test)['nmi'] > 0.6
    )


def test_films(real_data, tmp_path):
    groups = scores(
        tmp_path, real_data / 'films' / 'films.pt', '--labeled', 0.2
    )['classifier']['groups']
    assert groups['all']['high'] > 0 and groups['all']['model'] > 0.45
    assert {'x_text missing', 'x_image missing', 'none missing'} < set(groups)


def test_importing_loads_nothing_optional():
    loaded = python(
        '-c',
        """
import sys, torch_geometric
before = set(sys.modules)
import torch_geometric_cold.datasets, torch_geometric_cold.evaluation
print(*{name.split('.')[0] for name in set(sys.modules) - before})
""",
    ).stdout.split()
    assert not set(loaded) & {
        'matplotlib',
        'onnx',
        'onnxscript',
        'yacs',
        'lightning',
        'pandas',
    }

import io
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from helpers import BOOK_FEATURES, books, python, quick, whole_graph
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.__main__ import main
from torch_geometric_cold.cli.fit import MODELS
from torch_geometric_cold.cli.sources import _typed_labels
from torch_geometric_cold.cli.table_files import read_table
from torch_geometric_cold.data import Graph, from_table, save_graph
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
        '\ufeffid;name\r\n007;Lee, Ann\r\n;\r\nNA;\r\n',
        'Export of May\n\n ID \tName\t\n007\tLee, Ann\t\nNA\t\t\n',
    ],
)
def test_a_csv_as_people_save_it(text, tmp_path):
    (tmp_path / 'table.csv').write_text(text, 'utf-8', newline='')
    table = read_table(tmp_path / 'table.csv', ['id', 'name'], 'utf-8-sig')
    assert table.to_dict('list') == {
        'id': ['007', 'NA'],
        'name': ['Lee, Ann', ''],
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


def read(path, content, names=('id', 'name')):
    path.write_text(content)
    return read_table(path, names, 'utf-8').to_numpy().tolist()


def test_stray_quotes_broken_headers_and_json(tmp_path):
    rows = [['1', '"Weird'], ['2', 'b'], ['3', '12"'], ['4', 'say "hi"']]
    text = 'id\tname\n1\t"Weird\n2\tb\n3\t12"\n4\t"say ""hi"""\n'
    assert read(tmp_path / 'a.tsv', text) == rows
    assert read(tmp_path / 'a.tsv', 'id\tname\n1\t"a\nb"\n') == [['1', 'a\nb']]
    text = 'id,"Full\nname"\n1,a\n'
    assert read(tmp_path / 'a.csv', text, ['id', 'full name']) == [['1', 'a']]
    text = (
        '{"id": 9007199254740993, "name": ["a"]}\n\n{"name": "b", "id": null}'
    )
    assert read(tmp_path / 'a.jsonl', text) == [[2**53 + 1, ['a']], [None, 'b']]
    for name, message in (
        ('a.xlsx', 'Excel'),
        ('a.json', 'line 1: JSON Lines'),
    ):
        with pytest.raises(ValueError, match=message):
            read(tmp_path / name, '{"id": {"0": 1}, "name": {"0": "a"}}')


def test_a_folder_of_parquet_parts(tmp_path):
    for year, name, ids in (
        (2023, np.nan, range(1, 3)),
        (2024, 'b', range(3, 4)),
    ):
        (folder := tmp_path / f'year={year}').mkdir()
        part = pd.DataFrame(
            {'name': name, 'month': pd.Period('2024-01')},
            pd.Index(ids, name='id'),
        )
        part.to_parquet(folder / 'part.parquet')
    table = read_table(tmp_path, ['id', 'year'], 'utf-8').fillna('')
    assert set(map(str, table.month)) == {'2024-01'}
    assert table[['id', 'year', 'name']].to_numpy().tolist() == [
        [1, '2023', ''],
        [2, '2023', ''],
        [3, '2024', 'b'],
    ]


def test_the_saved_model_has_learned_from_every_row(tmp_path, capsys):
    table = books(200).assign(version=['3.1', '3.10'] * 100)
    table['tags'] = table.tags.str.join(',')
    (folder := tmp_path / 'books').mkdir()
    table[:90].to_parquet(folder / '0.parquet')
    table[90:].to_parquet(folder / '1.parquet')
    options = '--label version --time published --separator tags=, --id isbn'
    scores(tmp_path, folder, '--features', 'price', 'tags', *options.split())
    assert '40 are held out as cold, and 160 give' in capsys.readouterr().out
    model = ColdStartClassifier.load(tmp_path / 'classifier.pt')
    assert model.class_names_ == ['3.1', '3.10']
    assert model.column_kinds_ == {'price': 'number', 'tags': 'list'}
    data = from_table(
        table, ['price', 'tags'], id='isbn', kinds=model.column_kinds_
    )
    assert model.seen_.find(Graph(data), torch.arange(200)).all()


def test_text_labels_become_numbers_only_if_nothing_is_lost():
    for cells, expected in (
        (['1', '2.0', 'NA', '-0.5'], [1, 2, None, -0.5]),
        (['3.1', '3.10'], ['3.1', '3.10']),
        (['01', '2'], ['01', '2']),
    ):
        assert list(_typed_labels(pd.Series(cells, dtype=object))) == expected


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr('torch_geometric_cold.cli.table_files.BATCH_SIZE', 2)
    data = from_table(books(100), ['title', 'price'], label='genre')
    (model := quick(ColdStartClassifier).fit(data)).save('model.pt')
    return model


@pytest.mark.parametrize('suffix', ['csv', 'parquet'])
def test_predict_streams_one_answer_for_each_record(suffix, saved, monkeypatch):
    Path('new.csv').write_text(
        'title,price\nw1,1\n,\ntitle,price\n\nw2,2\nTotal,3\n'
    )
    expected = saved.predict_proba(
        pd.DataFrame(
            {
                'title': ['w1', '', '', 'w2', 'Total'],
                'price': [1, None, None, 2, 3],
            }
        )
    )
    sizes, predict = [], ColdStartClassifier.predict_frame
    monkeypatch.setattr(
        ColdStartClassifier,
        'predict_frame',
        lambda self, rows: sizes.append(len(rows)) or predict(self, rows),
    )
    main(f'predict model.pt new.csv --out found.{suffix}'.split())
    found = getattr(pd, f'read_{suffix}')(f'found.{suffix}')
    assert found.row.tolist() == [1, 2, 3, 4, 5] and sizes == [2, 2, 1]
    np.testing.assert_allclose(found.filter(like='p('), expected, atol=1e-5)


def test_a_bad_cell_is_named_and_leaves_the_old_answers(saved):
    Path('new.csv').write_text('title;price\na;1\nb;2\nc;3,5\n')
    Path('found.csv').write_text('old')
    command = 'predict model.pt new.csv --out found.csv'.split()
    with pytest.raises(
        SystemExit, match="record 3: the column 'price' has '3,5'"
    ):
        main(command)
    assert Path('found.csv').read_text() == 'old'
    main([*command, '--formats', 'price=,'])
    assert len(pd.read_csv('found.csv')) == 3


def test_links_are_refused_before_any_fit_on_any_terminal(
    tmp_path, monkeypatch
):
    stdout = io.TextIOWrapper(io.BytesIO(), 'cp1252')
    monkeypatch.setattr('sys.stdout', stdout)
    books(100).rename(columns={'price': '价格'}).to_csv(tmp_path / 'a.csv')
    command = [f'{tmp_path}/a.csv', '--features', '价格']
    with pytest.raises(SystemExit, match="'--links' needs.*'--relations'"):
        main([*command, '--links'])
    assert stdout.buffer.getvalue() == b''
    main(command)
    assert rb'\u4ef7\u683c (number)' in stdout.buffer.getvalue()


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


def test_films(real_data, tmp_path, monkeypatch):
    embedder = partial(ColdStartEmbedder, epochs=1)  # Which is not scored here.
    embedder.__name__ = 'ColdStartEmbedder'
    monkeypatch.setitem(MODELS, 'embedder', embedder)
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

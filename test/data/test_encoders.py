"""Pretrained encoders, as tiny untrained models in folders."""

import io
import json
import shutil
import socket
import sqlite3
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from helpers import ESTIMATORS, books, output, quick
from torch_geometric_cold import ColdStartClassifier, ColdStartRegressor
from torch_geometric_cold.cli import main
from torch_geometric_cold.data import (
    from_table,
    from_tables,
    load_graph,
    save_graph,
)
from torch_geometric_cold.data.pretrained import encoder as loading
from torch_geometric_cold.data.pretrained.images import FORMATS, open_image
from torch_geometric_cold.evaluation import FeaturesOnlyClassifier
from torch_geometric_cold.transforms import ColdStartSplit

Image = pytest.importorskip('PIL.Image')
COLOURS = {'crime': (200, 0, 0), 'poetry': (0, 200, 0), 'travel': (0, 0, 200)}
FEATURES = ['title', 'cover', 'price']
TITLE, COVER = 'x_title_embedding', 'x_cover_embedding'


@pytest.fixture(scope='module')
def models(tmp_path_factory):
    pytest.importorskip('sentence_transformers')
    from tiny_encoders import tiny_encoder

    root = tmp_path_factory.mktemp('encoders')
    return {
        name: tiny_encoder(root / name, name.split()[-1], seed)
        for seed, name in enumerate(
            ['text', 'image', 'other text', 'other image']
        )
    }


@pytest.fixture(scope='module')
def encoders(models):
    return {'title': models['text'], 'cover': models['image']}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, models):
    (folder := tmp_path / 'cache').mkdir()
    monkeypatch.setattr('huggingface_hub.cached_assets_path', lambda _: folder)
    return folder


@pytest.fixture
def encoded(monkeypatch, models):
    """Every input that reaches an encoder, but for the probes."""
    for name, folder in models.items():
        loading.load_encoder(folder).probe(name.split()[-1])
    inputs, call = [], loading.Encoder.__call__

    def record(self, medium, values):
        inputs.extend(values)
        return call(self, medium, values)

    monkeypatch.setattr(loading.Encoder, '__call__', record)
    return inputs


def saved(image, format='PNG', **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def illustrated(count, seed=0):
    """Books whose covers tell the genre."""
    table, rng = books(count, seed), np.random.default_rng(seed)
    pixels = (
        COLOURS[g] + rng.integers(50, size=(9, 6, 3)) for g in table.genre
    )
    covers = [saved(Image.fromarray(p.astype(np.uint8))) for p in pixels]
    return table.assign(cover=covers)


def graph(table, encoders, features=FEATURES, **options):
    options = {'label': 'genre', 'relations': ['author']} | options
    return from_table(table, features, encoders=encoders, **options)


def embed(cells, encoder, **options):
    table = pd.DataFrame({'a': pd.Series(cells, dtype=object)})
    store = from_table(table, ['a'], encoders={'a': encoder}, **options)['item']
    return store.x_a_embedding, store.x_a_embedding_missing.tolist()


def test_embeddings_are_those_of_transformers(encoders):
    import transformers

    table = illustrated(40)
    store = graph(table, encoders)['item']
    assert {
        key for key in store if key[:2] == 'x_' and 'missing' not in key
    } == {'x_text', TITLE, COVER}
    plain = from_table(table, ['price'])['item']
    torch.testing.assert_close(store.x, plain.x, equal_nan=True)

    def states(kind, folder, value):
        inputs = kind.from_pretrained(folder)(value, return_tensors='pt')
        model = transformers.AutoModel.from_pretrained(folder)
        return model(**inputs).last_hidden_state[0].detach()

    words = states(
        transformers.AutoTokenizer, encoders['title'], table.title[7]
    )
    patches = states(
        transformers.AutoImageProcessor,
        encoders['cover'],
        Image.open(io.BytesIO(table.cover[7])),
    )
    for found, expected in ((TITLE, words.mean(0)), (COVER, patches[0])):
        torch.testing.assert_close(store[found][7], expected, atol=5e-3, rtol=0)


def test_empty_cells_are_absent_and_lists_are_joined(models):
    cells = ['a  b', None, ' ', np.nan, 'n/a', 'a b', 7, '7']
    x, missing = embed(cells, models['text'])
    assert missing == [False, True, True, True, True, False, False, False]
    assert not x[1:5].any() and x[0].equal(x[5]) and x[6].equal(x[7])
    expected = embed(['a, b c', None], models['text'])
    for found in (
        embed([['a', 'b c'], []], models['text']),
        embed(["['a', 'b c']", '[]'], models['text']),
        embed(['a| b c|', '|'], models['text'], separator='|'),
    ):
        torch.testing.assert_close(found, expected)
    assert embed([None, None], models['image'])[1] == [True, True]


def test_an_image_is_the_same_however_it_is_given(
    models, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    content = illustrated(1).cover[0]
    name = unicodedata.normalize('NFD', 'café  noir')
    Path(name).write_bytes(content)
    cells = [content, name, tmp_path / name, {'bytes': content, 'path': 'gone'}]
    cells += [{'bytes': np.nan, 'path': name}, b'', '', None, pd.NA, 'null']
    x, missing = embed(cells, models['image'])
    assert missing == [False] * 5 + [True] * 5
    torch.testing.assert_close(x[:5], x[:1].expand(5, -1))
    table = pa.table({'a': [content, None]})
    store = from_table(table, ['a'], encoders={'a': models['image']})['item']
    torch.testing.assert_close(store.x_a_embedding, x[[0, 7]])


def test_an_image_is_read_as_a_viewer_shows_it():
    def pixels(image, **options):
        return np.asarray(open_image(saved(image, **options))).tolist()

    assert pixels(Image.new('RGBA', (1, 1))) == [[[255, 255, 255]]]
    assert pixels(Image.new('I;16', (1, 1), 0x8000)) == [[[128, 128, 128]]]
    (turned := Image.Exif())[274] = 6  # The top is at the left.
    wide = Image.fromarray(np.array([[0, 9]], np.uint8))
    assert pixels(wide, exif=turned) == [[[0, 0, 0]], [[9, 9, 9]]]
    assert open_image(saved(Image.new('1', (4096, 512)))).size == (2048, 256)


@pytest.mark.parametrize(
    'cell, message',
    [
        ('gone.png', "names 'gone.png', but there is no file"),
        ('.', 'there is no file'),
        ('https://example.invalid/a.png', 'never fetched'),
        (b'<html>', 'is none of JPEG'),
        (lambda good: good[:-40], 'not read as an image'),
        (lambda _: saved(Image.new('1', (900, 1))), 'a strip'),
        (3.5, 'neither a path nor'),
        ({'url': 'a.png'}, "neither 'bytes' nor 'path'"),
        (lambda _: saved(Image.new('F', (2, 2)), 'TIFF'), '32-bit'),
    ],
)
def test_a_bad_image_names_its_row(cell, message, models, monkeypatch):
    monkeypatch.setattr(socket.socket, 'connect', None)
    cells = illustrated(50).cover.tolist()
    cells[3], cells[41] = None, cell(cells[41]) if callable(cell) else cell
    with pytest.raises(ValueError, match=f"'a', .* position 41, .*{message}"):
        embed(cells, models['image'])


def test_bad_arguments(encoders, models, tmp_path, encoded):
    table = illustrated(20).assign(file=[f'{i}.jpg' for i in range(20)])
    for options, message in (
        ({'encoders': encoders | {'isbn': models['text']}}, 'not among the f'),
        ({'encoders': {'title': tmp_path / 'gone'}}, 'could not be loaded'),
        ({'encoders': {'title': tmp_path}}, "no 'config.json'"),
        ({'encoders': {'cover': models['text']}}, 'is read as image, but'),
        ({'encoders': {'file': models['text']}, 'features': ['file']}, 'kinds'),
        ({'encoders': {}}, "'cover' holds images, which need an encoder"),
        ({'encoders': encoders, 'label': 'title'}, 'would leak'),
        ({'encoders': encoders, 'kinds': {'tilte': 'text'}}, 'not among'),
        ({'encoders': {'title': object()}}, 'a name on Hugging Face or'),
        ({'encoders': models['text']}, 'must be a dict'),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            graph(table, **options)
    assert encoded == []


@pytest.mark.parametrize('format', FORMATS)
def test_images_need_an_encoder(format):
    table = pd.DataFrame({'a': [saved(Image.new('RGB', (9, 9)), format), None]})
    with pytest.raises(ValueError, match="'a' holds images"):
        from_table(table, ['a'])


def test_an_empty_column_is_named(encoders):
    data = graph(illustrated(30).assign(cover=None), encoders)
    with pytest.raises(ValueError, match=r"\['cover'\] are empty in every"):
        quick(ColdStartClassifier).fit(data)


def test_masks_add_up(models):
    table, first = illustrated(30).eval('back = cover'), torch.arange(30) < 9
    masks = {'pictures': first, 'back_embedding': first.flip(0)}
    data = from_table(
        table,
        {'pictures': ['cover', 'back'], 'facts': ['price']},
        label='genre',
        encoders=dict.fromkeys(['cover', 'back'], models['image']),
        missing=masks,
    )
    assert data['item'][COVER + '_missing'].equal(first)
    assert data['item'].x_back_embedding_missing.sum() == 18
    model = quick(ColdStartClassifier).fit(data)
    rows = {f'{name}_missing': mask for name, mask in masks.items()}
    rows |= {'pictures': table, 'facts': table}
    torch.testing.assert_close(output(model, rows), output(model, data))


def test_code_beside_the_weights_never_runs(models, tmp_path):
    module = {'idx': 0, 'name': '0', 'path': '', 'type': 'custom.Model'}
    auto_map = {'AutoConfig': 'custom.Config', 'AutoModel': 'custom.Model'}
    for name, content in (
        ('modules.json', [module]),
        ('config.json', {'model_type': 'custom', 'auto_map': auto_map}),
    ):
        folder = shutil.copytree(models['text'], tmp_path / name[:-5])
        (folder / 'custom.py').write_text(
            f'open({str(tmp_path / "ran")!r}, "w")'
        )
        (folder / name).write_text(json.dumps(content))
        with pytest.raises(ValueError, match='(?s)not be loaded.*remote_code'):
            embed(['a b'], folder)
    assert not (tmp_path / 'ran').exists()


def test_only_new_content_is_encoded(encoders, models, encoded, tmp_path):
    old, new = illustrated(40), illustrated(5, seed=1)
    first = graph(pd.concat([old, old], ignore_index=True), encoders)['item']
    assert len(encoded) == 80
    both = graph(pd.concat([new, old], ignore_index=True), encoders)['item']
    assert len(encoded) == 90
    assert all(both[key][5:].equal(first[key][:40]) for key in (TITLE, COVER))
    other = graph(old, encoders | {'title': models['other text']})['item']
    assert len(encoded) == 130 and not other[TITLE].allclose(first[TITLE][:40])

    for content, row in ((old.cover[0], 5), (new.cover[0], 0)):
        (path := tmp_path / 'cover.png').write_bytes(content)
        assert embed([path] * 9, models['image'])[0][0].equal(both[COVER][row])


def test_a_failed_run_keeps_what_it_has_encoded(models, encoded):
    cells = illustrated(200).cover.tolist()
    with pytest.raises(ValueError, match='position 200'):
        embed([*cells, b'x'], models['image'])
    assert len(encoded) >= 128
    embed(cells, models['image'])
    assert len(encoded) == 200


def test_single_requests_leave_nothing_on_disk(models, cache):
    embed(['a secret'], models['text'])
    assert not any(cache.iterdir())


def test_a_damaged_cache_only_costs_time(models, cache):
    expected = embed(titles := books(20).title, models['text'])
    (path,) = cache.iterdir()
    with sqlite3.connect(path) as database:
        database.execute("UPDATE embeddings SET vector = x'00000000'")
    database.close()
    torch.testing.assert_close(embed(titles, models['text']), expected)
    path.write_bytes(b'not a database' * 100)
    with pytest.warns(UserWarning, match='cache of embeddings .* not used'):
        torch.testing.assert_close(embed(titles, models['text']), expected)


@pytest.mark.parametrize('estimator', ESTIMATORS)
def test_raw_rows_give_the_graphs_answer(estimator, encoders, tmp_path):
    table = illustrated(90)
    table.loc[::4, 'cover'] = table.loc[::7, 'title'] = None
    numbers = {'label': None, 'target': 'rating'}
    data = graph(
        table, encoders, **numbers if estimator is ColdStartRegressor else {}
    )
    quick(estimator).fit(data).save(tmp_path / 'model.pt')
    save_graph(data, tmp_path / 'graph.pt')
    model = estimator.load(tmp_path / 'model.pt')
    assert model.column_kinds_ == {
        'title': 'text',
        'cover': 'image',
        'price': 'number',
    }
    rows = table.drop(columns='author')
    expected = output(model, load_graph(tmp_path / 'graph.pt'))
    anew = graph(table, None, kinds=model.column_kinds_)
    torch.testing.assert_close(output(model, anew), expected)
    alone = from_table(rows, FEATURES, kinds=model.column_kinds_)
    torch.testing.assert_close(output(model, rows), output(model, alone))


def test_a_dict_of_rows_brings_their_embeddings(encoders):
    table, extra = illustrated(60), torch.randn(60, 3)
    hidden = torch.arange(60) < 9
    for features in (
        {'facts': FEATURES},
        {'facts': ['title'], 'picture': ['cover']},
    ):
        data = graph(
            table,
            encoders,
            features | {'extra': extra},
            relations=[],
            missing={'facts': hidden},
        )
        assert data['item'][TITLE + '_missing'].equal(hidden)
        model = quick(ColdStartClassifier).fit(data)
        rows = dict.fromkeys(features, table)
        found = output(model, rows | {'extra': extra, 'facts_missing': hidden})
        torch.testing.assert_close(found, output(model, data))


def test_other_weights_are_refused(models, encoders, tmp_path):
    table, path = illustrated(60), tmp_path / 'model.pt'
    folder = shutil.copytree(models['text'], tmp_path / 'text')
    model = quick(ColdStartClassifier, warm_start=True)
    model.fit(graph(table, encoders | {'title': folder})).save(path)
    expected = output(model, table)

    other = graph(table, encoders | {'title': models['other text']})
    for call in (model.predict, model.fit):
        with pytest.raises(ValueError, match="'title' .* other weights"):
            call(other)
    with pytest.raises(ValueError, match="without the model's encoder"):
        model.predict(graph(table, {'cover': models['image']}))
    with pytest.raises(ValueError, match='other weights'):
        model.load(path, encoders={'title': models['other text']})
    with pytest.raises(ValueError, match="names \\['price'\\]"):
        model.load(path, encoders={'price': folder})

    shutil.copytree(models['other text'], folder, dirs_exist_ok=True)
    with pytest.raises(ValueError, match='other weights'):
        model.predict(table)  # Although the cache has every row.
    shutil.rmtree(folder)
    loading._load.cache_clear()  # As in a new process.
    with pytest.raises(ValueError, match='could not be loaded'):
        model.load(path).predict(table)
    moved = model.load(path, encoders={'title': models['text']})
    torch.testing.assert_close(output(moved, table), expected)
    assert model.fit(graph(table, encoders)).predict(table).shape == (60,)


def test_a_parents_table_and_the_baseline_read_images(models):
    table = illustrated(300)
    orders = table[['genre', 'isbn']]

    def database(encoder):
        order = {'label': 'genre', 'relations': {'book': 'isbn'}}
        book = {
            'id': 'isbn',
            'features': ['cover'],
            'encoders': {'cover': encoder},
        }
        return from_tables(
            {
                'order': {'table': orders, **order},
                'book': {'table': table, **book},
            }
        )

    model = quick(ColdStartClassifier, epochs=10, warm_start=True)
    model.fit(database(models['image']))
    assert model.score(orders, orders.genre) > 0.95
    with pytest.raises(ValueError, match="'book'.* other weights"):
        model.fit(database(models['other image']))

    data = graph(table, {'cover': models['image']}, ['cover'], relations=[])
    data = ColdStartSplit(seed=0)(data)
    found = FeaturesOnlyClassifier().fit(data).predict(table)
    assert (found == data['item'].y).float().mean() > 0.95


def test_the_command_line(encoders, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for folder, table in (
        ('old', illustrated(150)),
        ('new', illustrated(9, 1)),
    ):
        Path(folder).mkdir()
        for i, content in enumerate(table.cover):
            Path(folder, f'{i}.png').write_bytes(content)
        table = table.assign(cover=[f'{i}.png' for i in table.index])
        table.to_csv(f'{folder}/books.csv', index=False)
    fit = 'old/books.csv --features title cover --label genre --out out'.split()
    main([*fit, '--encoders', *(f'{k}={v}' for k, v in encoders.items())])
    assert (
        f"cover (image through {encoders['cover']})" in capsys.readouterr().out
    )
    predict = 'predict out/classifier.pt new/books.csv --out found.csv'.split()
    shutil.copytree(encoders['cover'], 'moved')
    main([*predict, '--encoders', 'cover=moved'])
    assert pd.read_csv('found.csv').prediction.tolist() == table.genre.tolist()
    Path('new/4.png').unlink()
    with pytest.raises(SystemExit, match="record 5: the column 'cover' names"):
        main(predict)

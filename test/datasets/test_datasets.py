import functools
import hashlib
import io
import socket
import tarfile
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.transforms import RandomNodeSplit

from helpers import RunsCode, assert_same_graph
from torch_geometric_cold.data import Graph
from torch_geometric_cold.datasets import (
    MultimodalDataset,
    MultiplexDataset,
    SingleViewDataset,
    WordNetDataset,
    load_dataset,
    synthetic_graph,
)
from torch_geometric_cold.datasets.wordnet import read_nouns
from torch_geometric_cold.transforms import ColdStartSplit


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A folder that a loopback server serves in place of the real hosts."""

    class Handler(SimpleHTTPRequestHandler):
        def copyfile(self, source, out):
            out.write(source.read(5 if (folder / 'cut').exists() else -1))

    folder = tmp_path / 'host'
    server = HTTPServer(
        ('127.0.0.1', 0), functools.partial(Handler, directory=folder)
    )
    threading.Thread(
        target=server.serve_forever, args=[0.01], daemon=True
    ).start()
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    for dataset in (MultimodalDataset, MultiplexDataset, WordNetDataset):
        monkeypatch.setattr(
            dataset, 'url', f'http://127.0.0.1:{server.server_port}'
        )
    yield folder
    server.shutdown()
    server.server_close()


def serve_mm_graph(host, name, **files):
    folder = host / 'mm-graph-org/mm-graph/resolve/main' / name
    folder.mkdir(parents=True)
    files = {
        'nc_edges-nodeid': [[0, 1], [1, 0], [2, 2], [1, 2]],
        'labels-w-missing': [10, -1, 0, 3],
        't5vit_feat': torch.arange(16.0).view(4, 4),
        **files,
    }
    for stem, content in files.items():
        torch.save(content, folder / f'{stem}.pt')


@pytest.mark.parametrize(
    'name, folder',
    [('Ele-fashion', 'ele-fashion'), ('goodreads-nc', 'books-nc')],
)
def test_mm_graph(host, tmp_path, name, folder):
    serve_mm_graph(host, folder)
    data = MultimodalDataset(tmp_path, name)[0]
    assert data.edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    first = -1 if name == 'goodreads-nc' else 10
    assert data.y.tolist() == [first, -1, 0, 3] and data.num_nodes == 4
    assert MultimodalDataset(tmp_path, name, paper_labels=True)[0].y[0] == 10
    assert data.x_text[1].tolist() == [4, 5] and data.x_image[1].tolist() == [
        6,
        7,
    ]
    for count in (1, 2):
        transform = RandomNodeSplit(num_val=count, num_test=0)
        assert (
            MultimodalDataset(tmp_path, name, pre_transform=transform)[
                0
            ].val_mask.sum()
            == count
        )
        split = MultimodalDataset(
            tmp_path, name, pre_transform=ColdStartSplit(0, count)
        )[0]
        assert split.cold_mask.sum() == count
        split = MultimodalDataset(
            tmp_path,
            name,
            pre_transform=lambda data, n=count: ColdStartSplit(0, n)(data),
        )[0]
        assert split.cold_mask.sum() == count


def test_movies(host, tmp_path):
    folder = host / 'Sherirto/MAGB/resolve/main/Movies'
    for name in (
        'TextFeature/Movies_roberta_base_512_mean',
        'ImageFeature/Movies_openai_clip-vit-large-patch14',
    ):
        (folder / name).parent.mkdir(parents=True)
        np.save(folder / name, np.full((3, 2), len(name), np.float16))
    (folder / 'Movies.csv').write_text(
        'id,text,label,second_category,also_buy,also_view\n'
        '0,"A, ""B""\nC",1,Drama,"[1, 2]",[1]\n'
        '1,x,0,"Kids, Family",[],[]\n2,y,1,Drama,[0],\n'
    )
    data = MultimodalDataset(tmp_path, 'Movies')[0]
    assert data.edge_index.tolist() == [[0, 0, 1, 2], [1, 2, 0, 0]]
    assert data.class_names == [
        'Kids, Family',
        'Drama',
    ] and data.y.tolist() == [1, 0, 1]
    assert (data.x_text[0, 0], data.x_image[0, 0]) == (40, 49)


def test_a_broken_download_leaves_nothing(host, tmp_path):
    with pytest.raises(OSError, match='404.*Ele-fashion.raw. by hand'):
        MultimodalDataset(tmp_path, 'Ele-fashion')
    serve_mm_graph(host, 'ele-fashion')
    (host / 'cut').touch()
    with pytest.raises(OSError, match='IncompleteRead'):
        MultimodalDataset(tmp_path, 'Ele-fashion')
    assert not list((tmp_path / 'Ele-fashion' / 'raw').iterdir())
    (host / 'cut').unlink()
    assert MultimodalDataset(tmp_path, 'Ele-fashion')[0].num_nodes == 4


def test_a_silent_host_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    monkeypatch.setattr('torch_geometric_cold.datasets.base.TIMEOUT', 0.05)
    with socket.create_server(('127.0.0.1', 0)) as silent:
        url = f'http://127.0.0.1:{silent.getsockname()[1]}'
        monkeypatch.setattr(MultiplexDataset, 'url', url)
        with pytest.raises(OSError, match='timed out.*by hand'):
            MultiplexDataset(tmp_path, 'ACM')


def test_a_wrong_checksum_is_refused(host, tmp_path):
    folder = host / MultiplexDataset.sources['ACM'].folder
    folder.mkdir(parents=True)
    (folder / 'ACM3025.mat').write_text('something else')
    with pytest.raises(OSError, match='SHA-256'):
        MultiplexDataset(tmp_path, 'ACM')
    assert not list((tmp_path / 'ACM' / 'raw').iterdir())
    with pytest.raises(ValueError, match="one of.*'DBLP'.*'DPLB'"):
        MultiplexDataset(tmp_path, 'DPLB')


def test_no_file_runs_code(host, tmp_path):
    payload = RunsCode(tmp_path / 'ran')
    serve_mm_graph(host, 'books-nc', t5vit_feat=payload)
    serve_mm_graph(host, 'ele-fashion')
    dataset = MultimodalDataset(tmp_path, 'Ele-fashion')
    for path in (
        dataset.processed_paths[0],
        f'{dataset.processed_dir}/pre_transform.pt',
    ):
        torch.save(payload, path)
    for name in ('Goodreads-NC', 'Ele-fashion'):
        with pytest.raises(ValueError, match='pickled'):
            MultimodalDataset(tmp_path, name)
    assert not (tmp_path / 'ran').exists()


@pytest.mark.parametrize(
    'name, shape, edges, splits',
    [
        ('ACM', (3025, 1870), [29_281, 2_210_761], [600, 300, 2125]),
        ('IMDB', (4781, 1183), [21_019, 98_019], [300, 300, 2693]),
        ('DBLP', (4057, 334), [11_113, 5_000_495, 7_043_571], [800, 400, 2857]),
        ('Freebase', (3492, 3492), [254_702, 8_404, 10_706], [60, 1000, 1000]),
    ],
)
def test_multiplex(real_data, name, shape, edges, splits):
    dataset = MultiplexDataset(real_data, name)
    graph = Graph(dataset[0])
    assert graph.store.x.shape == shape
    assert [store.num_edges for store in graph.data.edge_stores] == edges
    assert [
        len(graph.labelled(f'{s}_mask')) for s in ('train', 'val', 'test')
    ] == splits
    for file, checksum in dataset.source.files.items():
        assert (
            hashlib.sha256(
                (real_data / name / 'raw' / file).read_bytes()
            ).hexdigest()
            == checksum
        )


@pytest.mark.parametrize(
    'name, papers', [('DBLPGraph', 14328), ('DBLPTables', 14376)]
)
def test_relational(real_data, name, papers):
    data = load_dataset(name, real_data)
    sizes = [data[key].num_nodes for key in ('author', 'paper', 'venue')]
    assert sizes == [4057, papers, 20]
    assert data['writes'].num_edges == 19645
    assert data['author'].y.bincount().tolist() == [1197, 745, 1109, 1006]


def test_synthetic_graph():
    data = synthetic_graph(1000, 4, 3, {'x_a': 5}, degree=6, homophily=0.6)
    assert_same_graph(data, synthetic_graph(1000, 4, 3, {'x_a': 5}, 6, 0.6))
    assert data.x_a.shape == (1000, 5) and data.is_undirected()
    assert data.edge_type.bincount().tolist() == pytest.approx(
        [6000] * 3, rel=0.03
    )
    same = data.y[data.edge_index[0]] == data.y[data.edge_index[1]]
    assert same.float().mean() == pytest.approx(0.6 + 0.4 / 4, abs=0.02)


@pytest.mark.parametrize(
    'name, shape, classes, homophily',
    [
        ('Facebook', (22_470, 4714), 4, 0.89),
        ('BlogCatalog', (5196, 8189), 6, 0.40),
        ('Tolokers', (11_758, 10), 2, 0.59),
        ('Squirrel', (2223, 2089), 5, 0.21),
    ],
)
def test_single_view(real_data, name, shape, classes, homophily):
    dataset = SingleViewDataset(real_data, name)
    data = dataset[0]
    assert data.x.shape == shape and data.y.unique().tolist() == list(
        range(classes)
    )
    source, target = data.y[data.edge_index]
    assert data.is_undirected() and (
        source == target
    ).float().mean() == pytest.approx(homophily, abs=0.006)
    for path, checksum in zip(
        dataset.raw_paths, dataset.source.files.values(), strict=True
    ):
        assert hashlib.sha256(Path(path).read_bytes()).hexdigest() == checksum


NOUNS = b"""\
  1 The licence comes first.
00000030 03 n 01 entity 0 002 ~ 00000090 n 0000 + 00000090 v 0101 | what is | there
00000090 05 n 02 sea_cow 0 manatee 1 002 @ 00000030 n 0000 ! 00000090 n 0102 | a mammal
00000150 28 n 0a a 0 b 0 c 0 d 0 e 0 f 0 g 0 h 0 i 0 j 0 001 @ 00000030 n 0000 | a time
"""  # noqa: E501


def test_wordnet(host, tmp_path, monkeypatch):
    files, entry = (
        io.BytesIO(),
        tarfile.TarInfo('./usr/share/wordnet/data.noun'),
    )
    entry.size = len(NOUNS)
    with tarfile.open(fileobj=files, mode='w:xz') as archive:
        archive.addfile(entry, io.BytesIO(NOUNS))
    host.mkdir()
    (host / 'w.deb').write_bytes(
        b'!<arch>\n' + b'data.tar.xz'.ljust(60) + files.getvalue()
    )
    for name, source in WordNetDataset.sources.items():
        source = source._replace(folder='.', files={'w.deb': None})
        monkeypatch.setitem(WordNetDataset.sources, name, source)

    data = load_dataset('WordNet', tmp_path)
    assert data.edge_stores[0].edge_index.tolist() == [[0, 1, 2], [1, 0, 0]]
    names = [data['synset'].class_names[i] for i in data['synset'].y]
    assert names == ['Tops', 'animal', 'time']
    assert read_nouns(tmp_path / 'WordNet' / 'raw')[0] == {
        'gloss': ['what is | there', 'a mammal', 'a time'],
        'words': ['entity', 'sea cow, manatee', 'a, b, c, d, e, f, g, h, i, j'],
    }

    pytest.importorskip('sentence_transformers')
    data = load_dataset('WordNet-MiniLM', tmp_path)
    assert data.x_gloss.shape == data.x_words.shape == (3, 384)
    assert (data.x_gloss @ data.x_words[1]).argmax() == 1

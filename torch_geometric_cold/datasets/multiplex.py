from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
import torch
from sklearn.feature_extraction.text import CountVectorizer
from torch_geometric.data import HeteroData
from torch_geometric.utils import index_to_mask

from torch_geometric_cold.data.arrays import as_tensor

from .base import GITHUB, PublicDataset, Source, read_csv

_HECO = 'liun-online/HeCo/20e8ca2042838877b2c815279920218b6bbea1db/data'
_SPLITS = ('train', 'val', 'test')


def _read_acm(raw: Path) -> HeteroData:
    mat = scipy.io.loadmat(raw / 'ACM3025.mat', spmatrix=False)
    return _graph(
        'paper',
        mat['feature'],
        mat['label'].argmax(1),
        {name: mat[name] for name in ('PAP', 'PLP')},
        [mat[f'{split}_idx'].ravel() for split in _SPLITS],
    )


def _read_imdb(raw: Path) -> HeteroData:
    rows = read_csv(
        raw / 'movie_metadata.csv',
        [
            'genres',
            'plot_keywords',
            'director_name',
            'actor_1_name',
            'actor_2_name',
            'actor_3_name',
        ],
    )
    table = np.array([row for row in rows if all(row[1:])])
    words = CountVectorizer(binary=True, stop_words='english', min_df=6)
    classes = {'Action': 0, 'Comedy': 1, 'Drama': 2}
    y = np.array(
        [classes.get(genres.split('|')[0], -1) for genres in table[:, 0]]
    )

    def sharing(names: np.ndarray) -> sp.csr_array:
        films = np.arange(names.size) // names.shape[1]
        people = np.unique(names.ravel(), return_inverse=True)[1]
        return _sharing(_incidence(films, people))

    data = _graph(
        'movie',
        words.fit_transform(table[:, 1]).toarray(),
        y,
        {'MDM': sharing(table[:, 2:3]), 'MAM': sharing(table[:, 3:])},
        _draw_split(y, 100, 100),
    )
    data['movie'].class_names = list(classes)
    return data


def _read_dblp(raw: Path) -> HeteroData:
    y = np.load(raw / 'labels.npy')
    papers = _read_pairs(raw / 'pa.txt').T
    views = {
        'APA': _sharing(papers),
        'APCPA': _sharing(papers @ _read_pairs(raw / 'pc.txt')),
        'APTPA': _sharing(papers @ _read_pairs(raw / 'pt.txt')),
    }
    return _graph(
        'author',
        sp.load_npz(raw / 'a_feat.npz').toarray(),
        y,
        views,
        _draw_split(y, 200, 100),
    )


def _read_freebase(raw: Path) -> HeteroData:
    y = np.load(raw / 'labels.npy')
    views = {
        f'M{kind.upper()}M': _sharing(_read_pairs(raw / f'm{kind}.txt'))
        for kind in 'adw'
    }
    return _graph(
        'movie',
        sp.eye_array(len(y)),
        y,
        views,
        [np.load(raw / f'{split}_20.npy') for split in _SPLITS],
    )


def _read_pairs(path: Path) -> sp.csr_array:
    return _incidence(*np.loadtxt(path, dtype=np.int64, unpack=True))


def _incidence(row: np.ndarray, col: np.ndarray) -> sp.csr_array:
    return sp.csr_array((np.ones(len(row), dtype=bool), (row, col)))


def _sharing(incidence: sp.csr_array) -> sp.csr_array:
    return incidence @ incidence.T


def _draw_split(
    y: np.ndarray, num_train: int, num_val: int
) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    parts = [
        np.split(
            rng.permutation(np.flatnonzero(y == label)),
            [num_train, num_train + num_val],
        )
        for label in range(int(y.max()) + 1)
    ]
    return [np.concatenate(split) for split in zip(*parts, strict=True)]


def _graph(
    node_type: str,
    x: Any,
    y: np.ndarray,
    views: Mapping[str, Any],
    splits: list[np.ndarray],
) -> HeteroData:
    data = HeteroData()
    store = data[node_type]
    x = as_tensor(x, 'x').float()
    store.x = x.coalesce() if x.is_sparse else x.contiguous()
    store.y = torch.tensor(y, dtype=torch.long)
    store.num_nodes = len(y)
    for split, index in zip(_SPLITS, splits, strict=True):
        store[f'{split}_mask'] = index_to_mask(
            torch.tensor(index).long(), len(y)
        )
    for name, adj in views.items():
        index = np.stack(sp.csr_array(adj).sorted_indices().nonzero())
        data[node_type, name, node_type].edge_index = torch.tensor(index).long()
    return data


class MultiplexDataset(PublicDataset):
    """CoCoMG's four graphs, each a :class:`~torch_geometric.data.HeteroData`
    with one node type and an edge type for each view.

    ACM and Freebase have their public splits. Those of IMDB and DBLP have the
    published sizes and are drawn with a fixed seed. Freebase has no features,
    so its :obj:`x` is a sparse identity.

    Args:
        root: The folder that holds :obj:`name/raw`.
        name: ``'ACM'``, ``'IMDB'``, ``'DBLP'`` or ``'Freebase'``.
        transform: Applied on every access.
        pre_transform: Applied once, when the dataset is opened.
        force_reload: Whether to process the raw files again.
    """

    url = GITHUB
    sources = {
        'ACM': Source(
            'googlebaba/WWW2020-O2MAC/'
            'f663628eddd253c23c5c60f5a098c1ad38e92e6d/data',
            {
                'ACM3025.mat': 'b10e486a49892307a56a3d9ad48128a948d2bf2da19db9e6e7f79c6622529fdc'
            },
            _read_acm,
        ),
        'IMDB': Source(
            'cynricfu/MAGNN/'
            'b8557f58ae04a7fe3e7a9fde64ea87c81b331efe/data/raw/IMDB',
            {
                'movie_metadata.csv': '74e4a9af314eea255147a6d48a5678ad7d0be3cb8ba3fdb819ef6edddb36e2ca'
            },
            _read_imdb,
        ),
        'DBLP': Source(
            f'{_HECO}/dblp',
            {
                'a_feat.npz': '997876bf8d90d29fdb90bf4801a9909893a9ee5646a85aeca079ce167595ec41',
                'labels.npy': '817efdc3ebb9e96067b8770dad5894b06ecabde2ac95d4b17443985f0439fda7',
                'pa.txt': '94cf38a92733d21664f55907305773bb6fb90dd9d1579392517596488f061382',
                'pc.txt': '316182e11f19fddfc3a01ebd6541134a7c3931ee62262e638be607bb3f9768e4',
                'pt.txt': '78f3d6f9a528ed112a2d29bd2a672cdf13a03779a87ce89856e6a622eda280b8',
            },
            _read_dblp,
        ),
        'Freebase': Source(
            f'{_HECO}/freebase',
            {
                'labels.npy': '2410a09263b9d82e4bc58c36e4499ae8c5e2aa09011f71f5bbb73fda43bcf1fe',
                'ma.txt': '058903c3ad171bbe4d9cf15d93f2aa5b3d2086ae0d2e0fd7b99e3e81632d1c5e',
                'md.txt': 'dbe17829c81248a4103f5e9cb7b1cab8aa1308ee28f1465b10ac893a897d772f',
                'mw.txt': '866ff0bc4e263885f593ee72e4393445eb0d9f471db9eb2932780374b4467c9b',
                'train_20.npy': '55a5d0bca0420b29fa429b1df7651e0d9db52e6162b91ab7060a172cea0140de',
                'val_20.npy': 'd97aef24309f9abfa47d7d969f0a4f9b677ef2e79959f618a7a2276f9b2caaf3',
                'test_20.npy': 'a9db7585f6b3090e73560a166a1e2f6e65fc031ac41431d82e51d7a550e08aed',
            },
            _read_freebase,
        ),
    }

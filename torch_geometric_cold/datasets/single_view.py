import json
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import torch
from sklearn.preprocessing import MultiLabelBinarizer
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from torch_geometric_cold.data.arrays import as_tensor

from .base import GITHUB, PublicDataset, Source, read_csv

_HETEROPHILOUS = (
    'yandex-research/heterophilous-graphs/'
    'a431395582e929d88271309716bea4fe24ce6318/data'
)


def _read_facebook(raw: Path) -> Data:
    words = json.loads((raw / 'facebook.json').read_text('utf-8'))
    kinds = list(read_csv(raw / 'facebook_target.csv', ['page_type']))
    names, y = np.unique(np.ravel(kinds), return_inverse=True)
    x = MultiLabelBinarizer(sparse_output=True).fit_transform(
        [words[str(page)] for page in range(len(y))]
    )
    pairs = list(read_csv(raw / 'facebook_edges.csv', ['id_1', 'id_2']))
    data = _graph(x, y, np.array(pairs, np.int64).T)
    data.class_names = names.tolist()
    return data


def _read_blogcatalog(raw: Path) -> Data:
    mat = scipy.io.loadmat(raw / 'BlogCatalog.mat', spmatrix=False)
    return _graph(
        mat['Attributes'],
        mat['Label'].ravel() - 1,
        np.stack(mat['Network'].nonzero()),
    )


def _read_heterophilous(raw: Path) -> Data:
    with np.load(next(raw.glob('*.npz'))) as file:
        return _graph(
            file['node_features'], file['node_labels'], file['edges'].T
        )


def _graph(x: Any, y: np.ndarray, pairs: np.ndarray) -> Data:
    x = as_tensor(x, 'x').float()
    return Data(
        x=x.coalesce() if x.is_sparse else x,
        y=torch.tensor(y).long(),
        edge_index=to_undirected(torch.tensor(pairs).long(), num_nodes=len(y)),
        num_nodes=len(y),
    )


class SingleViewDataset(PublicDataset):
    """Four graphs that neither paper uses, each a
    :class:`~torch_geometric.data.Data` with undirected edges and no split.

    Args:
        root: The folder that holds :obj:`name/raw`.
        name: ``'Facebook'``, ``'BlogCatalog'``, ``'Tolokers'`` or
            ``'Squirrel'``.
        transform: Applied on every access.
        pre_transform: Applied once, when the dataset is opened.
        force_reload: Whether to process the raw files again.
    """

    url = GITHUB
    sources = {
        'Facebook': Source(
            'benedekrozemberczki/MUSAE/'
            '5f901232957b6c9985d750aac48cda39a4b24285/input',
            {
                'edges/facebook_edges.csv': '7c50d8f02a75cc0829577814a1fc14535164daa38d79c3612340c9e9cdbd4022',
                'features/facebook.json': 'ea870537646a93642a0008d38aa9bfeff02018070ba97b1f3f469d9622626436',
                'target/facebook_target.csv': '7bd96eafea3c2ca40f44bfa9e73642194696c21e38c7b29ed409c32ad14075cd',
            },
            _read_facebook,
        ),
        'BlogCatalog': Source(
            'GRAND-Lab/CoLA/c2b5273fe6368509dfc558a485764003f5f18ca3/'
            'raw_dataset/BlogCatalog',
            {
                'BlogCatalog.mat': '886e1d8dec043588247ef7188fe6459f2ba657b6b9211d73f255d28b42f06b0c'
            },
            _read_blogcatalog,
        ),
        'Tolokers': Source(
            _HETEROPHILOUS,
            {
                'tolokers.npz': 'dacf3ac94cec53d03cd2adb5255c08b33dee1656c33ca8164a464bd9450a1667'
            },
            _read_heterophilous,
        ),
        'Squirrel': Source(
            _HETEROPHILOUS,
            {
                'squirrel_filtered.npz': 'f06370ffb3116c5de8b7a600005400b2293c025e0ce2f6916d8201a825505ac7'
            },
            _read_heterophilous,
        ),
    }

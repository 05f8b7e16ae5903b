import ast
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from torch_geometric_cold.utils.files import load_tensors

from .base import PublicDataset, Source, Transform, read_csv

_TEXT = 'Movies_roberta_base_512_mean.npy'
_IMAGE = 'Movies_openai_clip-vit-large-patch14.npy'
_MM_GRAPH = 'mm-graph-org/mm-graph/resolve/main'
_MM_GRAPH_FILES = dict.fromkeys(
    ['nc_edges-nodeid.pt', 'labels-w-missing.pt', 't5vit_feat.pt']
)


def _read_movies(raw: Path) -> Data:
    pairs, labels, names = [], [], {}
    for node, label, name, *lists in read_csv(
        raw / 'Movies.csv',
        ['id', 'label', 'second_category', 'also_buy', 'also_view'],
    ):
        labels.append(int(label))
        names[int(label)] = name
        pairs += [
            (int(node), int(other))
            for text in lists
            for other in ast.literal_eval(text or '[]')
        ]
    text, image = (
        torch.from_numpy(np.load(raw / name)).float()
        for name in (_TEXT, _IMAGE)
    )
    data = _graph(text, image, torch.tensor(pairs), torch.tensor(labels))
    data.class_names = [names.get(i, str(i)) for i in range(max(names) + 1)]
    return data


def _read_mm_graph(raw: Path) -> Data:
    pairs, labels, features = (
        torch.as_tensor(load_tensors(raw / name, 'a file of tensors'))
        for name in _MM_GRAPH_FILES
    )
    text, image = features.float().chunk(2, dim=1)
    return _graph(text, image, pairs, labels)


def _graph(text: Tensor, image: Tensor, pairs: Tensor, y: Tensor) -> Data:
    edge_index, _ = remove_self_loops(pairs.long().t())
    return Data(
        x_text=text,
        x_image=image,
        y=y.long(),
        num_nodes=len(y),
        edge_index=to_undirected(edge_index, num_nodes=len(y)),
    )


class MultimodalDataset(PublicDataset):
    """NTSFormer's three graphs, each a :class:`~torch_geometric.data.Data`
    with :obj:`x_text`, :obj:`x_image` and undirected edges, and without a
    split. The readers follow the hosts' own loaders, but have not met the
    real files.

    Args:
        root: The folder that holds :obj:`name/raw`.
        name: ``'Movies'``, ``'Ele-fashion'`` or ``'Goodreads-NC'``.
        transform: Applied on every access.
        pre_transform: Applied once, when the dataset is opened.
        force_reload: Whether to process the raw files again.
        paper_labels: Whether Goodreads-NC's label 10, which appears to mark
            unlabelled books, counts as a class, as it seems to in the paper.
    """

    url = 'https://huggingface.co/datasets'
    sources = {
        'Movies': Source(
            'Sherirto/MAGB/resolve/main/Movies',
            dict.fromkeys(
                ['Movies.csv', f'TextFeature/{_TEXT}', f'ImageFeature/{_IMAGE}']
            ),
            _read_movies,
        ),
        'Ele-fashion': Source(
            f'{_MM_GRAPH}/ele-fashion', _MM_GRAPH_FILES, _read_mm_graph
        ),
        'Goodreads-NC': Source(
            f'{_MM_GRAPH}/books-nc', _MM_GRAPH_FILES, _read_mm_graph
        ),
    }

    def __init__(
        self,
        root: str | os.PathLike,
        name: str,
        transform: Transform | None = None,
        pre_transform: Transform | None = None,
        force_reload: bool = False,
        paper_labels: bool = False,
    ) -> None:
        self.paper_labels = paper_labels
        super().__init__(root, name, transform, pre_transform, force_reload)

    def _finish(self, data: Data) -> Data:
        if self.name == 'Goodreads-NC' and not self.paper_labels:
            data.y = data.y.masked_fill(data.y == 10, -1)
        return data

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
import torch
from pyarrow import csv
from torch_geometric.data import HeteroData

from torch_geometric_cold.data import from_tables
from torch_geometric_cold.data.arrays import as_tensor

from .base import GITHUB, PublicDataset, Source
from .multiplex import MultiplexDataset

_DBLP = MultiplexDataset.sources['DBLP']
_COLUMNS = {
    'author_label': ['id', 'area', 'name'],
    'paper': ['id', 'title'],
    'paper_author': ['paper', 'author'],
    'paper_conf': ['paper', 'venue'],
}


def _read_graph(raw: Path) -> HeteroData:
    data = HeteroData()
    data['author'].y = torch.from_numpy(np.load(raw / 'labels.npy')).long()
    for name in ('author', 'paper'):
        words = sp.load_npz(raw / f'{name[0]}_feat.npz')
        data[name].x = as_tensor(words, 'x').float().coalesce()
    written, published = (
        torch.from_numpy(np.loadtxt(raw / name, np.int64).T.copy())
        for name in ('pa.txt', 'pc.txt')
    )
    data['venue'].num_nodes = int(published[1].max()) + 1
    data['author', 'writes', 'paper'].edge_index = written.flip(0)
    data['paper', 'in', 'venue'].edge_index = published
    return data


def read_tables(raw: Path) -> dict[str, pa.Table]:
    """Returns DBLP's tables by file, with the labelled authors alone."""
    tables = {
        name: csv.read_csv(
            raw / f'{name}.txt',
            csv.ReadOptions(column_names=columns, encoding='latin-1'),
            csv.ParseOptions(delimiter='\t', quote_char=False),
        )
        for name, columns in _COLUMNS.items()
    }
    labelled = pc.field('author').isin(tables['author_label']['id'])
    return tables | {'paper_author': tables['paper_author'].filter(labelled)}


def _read_linked_tables(raw: Path) -> HeteroData:
    tables = read_tables(raw)
    authors = {'table': tables['author_label'], 'id': 'id', 'label': 'area'}
    papers = {'table': tables['paper'], 'id': 'id', 'features': ['title']}
    edges = {
        (source, name, target): {
            'table': tables[file],
            'source': source,
            'target': target,
        }
        for source, name, target, file in (
            ('author', 'writes', 'paper', 'paper_author'),
            ('paper', 'in', 'venue', 'paper_conf'),
        )
    }
    return from_tables({'author': authors, 'paper': papers}, edges)


class RelationalDataset(PublicDataset):
    """DBLP's 4,057 labelled authors, their papers and those papers' 20 venues,
    as three node types and without a split.

    Args:
        root: The folder that holds :obj:`DBLP/raw` or :obj:`DBLPTables/raw`.
        name: In ``'DBLPGraph'`` authors and papers have bags of words. In
            ``'DBLPTables'`` papers have raw titles, and authors no features.
        transform: Applied on every access.
        pre_transform: Applied once, when the dataset is opened.
        force_reload: Whether to process the raw files again.
    """

    url = GITHUB
    sources = {
        'DBLPGraph': Source(
            _DBLP.folder,
            {
                **_DBLP.files,
                'p_feat.npz': '99c3d1836c44cda016f790d1cdbcc76fed729e48b9e2a9332eac145960716d9f',
            },
            _read_graph,
        ),
        'DBLPTables': Source(
            'cynricfu/MAGNN/'
            'b8557f58ae04a7fe3e7a9fde64ea87c81b331efe/data/raw/DBLP',
            {
                'author_label.txt': '0930fc9116caccc64e6a07a54164dfc9d2e21c9ed6e620f464a2b687b6e88281',
                'paper.txt': '61081bcd7fc02db8cd8544cddd20155d3da6145dc3d07f03b5cecb343328ab27',
                'paper_author.txt': '8d5e93dd298b4ab5ac9e800405599a0ccad250f16028efe78b3e7e1ac16fde74',
                'paper_conf.txt': '43dfb296928f09d71b1e938fa34b952e1c7e280dd06d2b1e3ef8c5d5762beb86',
            },
            _read_linked_tables,
        ),
    }

    @property
    def raw_dir(self) -> str:
        return os.path.join(self.root, self.name.removesuffix('Graph'), 'raw')

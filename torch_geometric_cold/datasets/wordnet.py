import io
import os
import tarfile
from pathlib import Path

import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from torch_geometric_cold.data import from_table

from .base import PublicDataset, Source

_FOLDER = 'pool/main/w/wordnet'
_FILES = {
    'wordnet-base_3.0-37_all.deb': '61060d960f9ada8fa120872312eccd3ecebfbab8c4579e4f5a74e1cf67620752'
}
#: WordNet's lexicographer files for nouns, which it numbers from 3.
_CLASSES = (
    'Tops act animal artifact attribute body cognition communication event '
    'feeling food group location motive object person phenomenon plant '
    'possession process quantity relation shape state substance time'
).split()
_ENCODER = 'sentence-transformers/all-MiniLM-L6-v2'


def read_nouns(raw: Path) -> tuple[dict[str, list[str]], Tensor, Tensor]:
    """Returns each synset's gloss and words, its class, and the edges."""
    texts: dict[str, list[str]] = {'gloss': [], 'words': []}
    rows, labels, pairs = {}, [], set()
    lines = (raw / 'data.noun').read_text('utf-8').splitlines()
    for row, line in enumerate(x for x in lines if x[:1].strip()):
        head, gloss = line.split(' | ', 1)
        key, label, _, count, *rest = head.split()
        end = 2 * int(count, 16)
        texts['gloss'].append(gloss.strip())
        texts['words'].append(', '.join(rest[:end:2]).replace('_', ' '))
        rows[key] = row
        labels.append(int(label) - 3)
        # After their count, each pointer has a kind, a target and its part of
        # speech, and the words that it joins.
        pointers = zip(rest[end + 2 :: 4], rest[end + 3 :: 4], strict=True)
        pairs |= {(key, other) for other, part in pointers if part == 'n'}
    edges = sorted((rows[a], rows[b]) for a, b in pairs if a != b)
    return texts, torch.tensor(labels), torch.tensor(edges).t().contiguous()


def _as_text(raw: Path) -> HeteroData:
    texts, y, edge_index = read_nouns(raw)
    data = from_table(
        pa.table(texts | {'y': y.numpy()}),
        list(texts),
        label='y',
        kinds=dict.fromkeys(texts, 'text'),
        node_type='synset',
    )
    data['synset'].class_names = _CLASSES
    data['synset', 'to', 'synset'].edge_index = edge_index
    return data


def _as_embeddings(raw: Path) -> Data:
    texts, y, edge_index = read_nouns(raw)
    encoders = dict.fromkeys(texts, _ENCODER)
    store = from_table(pa.table(texts), list(texts), encoders=encoders)['item']
    features = {f'x_{name}': store[f'x_{name}_embedding'] for name in texts}
    return Data(
        **features,
        edge_index=edge_index,
        y=y,
        class_names=_CLASSES,
        num_nodes=len(y),
    )


class WordNetDataset(PublicDataset):
    """The 82,115 noun synsets of WordNet 3.0 (Miller 1995) in 26 classes,
    joined by their pointers, without a split. Both forms read
    :obj:`root/WordNet/raw/data.noun`.

    Args:
        root: The folder that holds :obj:`WordNet/raw`.
        name: ``'WordNet'`` is a table's graph of the raw ``gloss`` and
            ``words``. ``'WordNet-MiniLM'`` has their embeddings as
            :obj:`x_gloss` and :obj:`x_words`. Making those once needs
            the extra ``encoders`` and some minutes.
        transform: Applied on every access.
        pre_transform: Applied once, when the dataset is opened.
        force_reload: Whether to process the raw files again.
    """

    url = 'https://deb.debian.org/debian'
    sources = {
        'WordNet': Source(_FOLDER, _FILES, _as_text),
        'WordNet-MiniLM': Source(_FOLDER, _FILES, _as_embeddings),
    }

    @property
    def raw_dir(self) -> str:
        return os.path.join(self.root, 'WordNet', 'raw')

    @property
    def raw_file_names(self) -> list[str]:
        return ['data.noun']

    def _unpack(self, content: bytes) -> bytes:
        # A Debian package ends with its files, after a header of 60 bytes.
        files = io.BytesIO(content[content.index(b'data.tar.xz') + 60 :])
        with tarfile.open(fileobj=files) as archive:
            nouns = archive.extractfile('./usr/share/wordnet/data.noun')
            assert nouns is not None
            return nouns.read()

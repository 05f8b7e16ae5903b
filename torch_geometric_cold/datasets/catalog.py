import os

from torch_geometric_cold.data import load_graph
from torch_geometric_cold.data.nodes import AnyData

from .multimodal import MultimodalDataset
from .multiplex import MultiplexDataset
from .relational import RelationalDataset
from .single_view import SingleViewDataset
from .synthetic import synthetic_graph
from .wordnet import WordNetDataset

_DATASETS = (
    MultiplexDataset,
    RelationalDataset,
    SingleViewDataset,
    MultimodalDataset,
    WordNetDataset,
)
NAMES = ['synthetic', *(name for kind in _DATASETS for name in kind.sources)]


def load_dataset(name: str, root: str | os.PathLike = 'data') -> AnyData:
    """Returns the graph that :obj:`name` stands for: a graph file, a dataset
    kept under :obj:`root`, or ``'synthetic'``.
    """
    if os.path.isfile(name):
        return load_graph(name)
    if name == 'synthetic':
        return synthetic_graph()
    for dataset in _DATASETS:
        if name.lower() in map(str.lower, dataset.sources):
            return dataset(root, name)[0]
    raise ValueError(f"'{name}' is neither a file nor one of {NAMES}")

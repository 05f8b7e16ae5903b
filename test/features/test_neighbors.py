import pytest
import torch
from sklearn.neighbors import NearestNeighbors
from torch_geometric.data import Data

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.features import neighbors
from torch_geometric_cold.features.prepare import (
    encode_modalities,
    fit_encoders,
)


def search(x, k):
    data = Data(x=x, edge_index=torch.tensor([[0], [1]]))
    warm = Subgraph(Graph(data), torch.ones(len(x), dtype=torch.bool))
    generator = torch.Generator().manual_seed(0)
    (modality,) = encode_modalities(warm, fit_encoders(warm, generator))
    edges = neighbors.nearest_neighbors([modality], k, generator)
    return edges, modality.project(None)


@pytest.mark.parametrize('density', [0.2, 1.0])
def test_neighbours_agree_with_scikit_learn(density):
    x = torch.rand(200, 60) * (torch.rand(200, 60) < density)
    edges, rows = search(x, 4)
    oracle = NearestNeighbors(n_neighbors=4, metric='cosine').fit(rows)
    found = edges[1, edges[0].argsort(stable=True)].view(200, 4)
    assert found.tolist() == oracle.kneighbors()[1].tolist()


def test_a_large_graph_is_searched_in_groups(monkeypatch):
    monkeypatch.setattr(neighbors, 'GROUP_SIZE', 100)
    y = torch.arange(450) % 3
    (source, target), _ = search(
        torch.randn(450, 40) + 2 * torch.randn(3, 40)[y], 5
    )
    assert source.bincount().tolist() == [5] * 450
    assert (y[source] == y[target]).float().mean() > 0.9
    assert (source != target).all()


def test_one_hot_ids_have_no_neighbours():
    assert search(torch.eye(100), 5)[0].numel() == 0

"""Our pieces among PyG's."""

import pytest
import torch
import torch_geometric.transforms as T
from torch.utils.data.datapipes.iter import IterableWrapper
from torch_geometric.data import HeteroData, InMemoryDataset
from torch_geometric.loader import DataLoader, NeighborLoader

from helpers import (
    adjacency,
    assert_same_graph,
    graph,
    needs_sparse,
    output,
    random_graph,
    small_graph,
    whole_graph,
)
from torch_geometric_cold.data import load_graph, save_graph
from torch_geometric_cold.nn import NTSFormer
from torch_geometric_cold.transforms import (
    ColdStartSplit,
    EdgeNoise,
    HideModalities,
    HighOrderProximity,
    MultiHopTokens,
)

OURS = [
    ColdStartSplit(seed=0),
    HideModalities(0),
    EdgeNoise(0.2, 0),
    MultiHopTokens(),
    HighOrderProximity(),
]


@pytest.mark.parametrize('layout', [None, torch.sparse_coo])
def test_compose_on_either_side(layout, device, tmp_path):
    data = whole_graph(60, num_views=1)
    theirs = [T.ToDevice(device), T.ToSparseTensor(layout=layout)]
    first = T.Compose([T.ToUndirected(reduce='max'), *theirs, *OURS])(data)
    last = T.Compose([*OURS, *theirs])(data)
    torch.testing.assert_close(adjacency(first), adjacency(last))
    torch.testing.assert_close(first.x_text_hops, last.x_text_hops)
    save_graph(first, tmp_path / 'graph.pt')
    assert torch.equal(
        adjacency(load_graph(tmp_path / 'graph.pt')), adjacency(first).cpu()
    )


def test_views_that_share_a_pair_survive_a_sparse_adjacency():
    data = graph(
        [(0, 1), (0, 2)], 3, edge_type=torch.tensor([0, 1]), x=torch.randn(3, 2)
    )
    pipeline = T.Compose(
        [HighOrderProximity(add_self_loops=True), MultiHopTokens()]
    )
    torch.testing.assert_close(
        pipeline(T.ToSparseTensor()(data)).x_hops, pipeline(data).x_hops
    )


def test_add_meta_paths_builds_the_view_that_we_walk():
    data = HeteroData()
    data['film'].x, data['actor'].num_nodes = torch.randn(30, 2), 9
    data['film', 'actor'].edge_index = (torch.rand(30, 9) < 0.2).nonzero().t()
    split = ColdStartSplit(seed=0)
    build = T.Compose(
        [
            T.ToUndirected(),
            T.AddMetaPaths(
                [[('film', 'actor'), ('actor', 'film')]],
                drop_orig_edge_types=True,
                weighted=True,
            ),
        ]
    )
    expected = MultiHopTokens()(split(data))['film'].x_hops
    for steps in ([split, build], [build, split]):
        torch.testing.assert_close(
            T.Compose([*steps, MultiHopTokens()])(data)['film'].x_hops, expected
        )


def test_dataset_caching_and_batching(tmp_path):
    class Dataset(InMemoryDataset):
        processed_file_names = ['data.pt']

        def __init__(self, **options):
            super().__init__(tmp_path, **options)
            self.load(self.processed_paths[0])

        def process(self):
            self.save(
                [self.pre_transform(random_graph(seed)) for seed in (1, 2)],
                self.processed_paths[0],
            )

    dataset = Dataset(
        pre_transform=MultiHopTokens(), transform=HighOrderProximity()
    )
    assert_same_graph(dataset[1], dataset[1])
    batch = next(iter(DataLoader(dataset, batch_size=2)))
    assert torch.equal(
        batch.to_data_list()[1].x_hops, MultiHopTokens()(random_graph(2)).x_hops
    )
    with pytest.warns(UserWarning, match='pre_transform'):
        Dataset(pre_transform=MultiHopTokens(3))


def test_data_pipes():
    pipe = (
        IterableWrapper([whole_graph(60)])
        .cold_start_split(seed=0)
        .hide_modalities(0)
        .edge_noise(0.2, 0)
        .multi_hop_tokens()
        .high_order_proximity()
    )
    assert_same_graph(next(iter(pipe)), T.Compose(OURS)(whole_graph(60)))


@needs_sparse
def test_neighbor_loader(fitted):
    data = MultiHopTokens()(small_graph())
    loader = NeighborLoader(
        data, [3], input_nodes=data.train_mask, batch_size=8
    )
    batch = next(iter(loader))
    assert torch.equal(batch.x_text_hops, data.x_text_hops[batch.n_id])
    assert NTSFormer(12, 8, 3)(
        batch.x_text, batch.x_text_hops
    ).teacher.shape == (batch.num_nodes, 3)
    torch.testing.assert_close(
        output(fitted, batch), output(fitted, data)[batch.n_id]
    )

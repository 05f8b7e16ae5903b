"""Features, edges and rows as users really have them."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData

from helpers import output, quick, small_graph, whole_graph
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.data import Graph, from_table
from torch_geometric_cold.evaluation import FeaturesOnlyClassifier, linear_probe
from torch_geometric_cold.transforms import ColdStartSplit

COUNT = 900


def one_hot(width):
    return torch.eye(width)[torch.randint(width, (COUNT,))]


def with_outlier(x, data):
    return x.index_fill(0, data.train_mask.nonzero()[0], 999_999)


SPOILERS = {
    'huge noise': lambda x, _: torch.cat([x, 1e8 * torch.randn(COUNT, 4)], 1),
    'offset and one-hot': lambda x, _: torch.cat([x + 2000, one_hot(50)], 1),
    'outlier': with_outlier,
    'log-normal': lambda x, _: (2 * x).exp(),
    'units': lambda x, _: x * 10 ** torch.linspace(-6, 6, 8),
    'useless columns': lambda x, _: torch.cat(
        [
            x,
            one_hot(3),
            torch.randn(COUNT, 1).exp() ** 3,
            torch.poisson(torch.ones(COUNT, 1)),
        ],
        1,
    ).to_sparse(),
    'empty cells': lambda x, _: x.masked_fill(
        (torch.rand(x.shape) < 0.16) & (torch.arange(8) > 2), torch.nan
    ),
}


def accuracies(data):
    z = ColdStartEmbedder(0).fit_transform(data)
    plain = FeaturesOnlyClassifier().fit(data).predict(data.x) == data.y
    return np.array(
        [
            ColdStartClassifier(0, epochs=30).fit(data).score(data),
            linear_probe(
                z, data.y, data.train_mask, data.val_mask, data.test_mask
            )['micro_f1'],
            plain[data.test_mask].float().mean(),
        ]
    )


def eight_columns():
    data = ColdStartSplit(0.1, 0.35, seed=0)(
        whole_graph(COUNT, modalities={'x': 8})
    )
    noise = torch.randn(COUNT, 8, generator=torch.Generator().manual_seed(0))
    return data.update({'x': noise + 2.9 * torch.eye(3, 8)[data.y]})


@pytest.fixture(scope='module')
def unspoilt():
    return accuracies(eight_columns())


@pytest.mark.parametrize('spoiler', SPOILERS)
def test_columns_of_any_kind_barely_move_the_score(spoiler, unspoilt):
    data = eight_columns()
    data.x = SPOILERS[spoiler](data.x, data)
    assert unspoilt.min() > 0.93
    assert (accuracies(data) > unspoilt - 0.03).all()


def test_size_counts():
    data = eight_columns()
    data.x = 10.0 ** data.y[:, None] * (torch.rand(COUNT, 1) < 0.15)
    found = (
        ColdStartClassifier(0, epochs=30)
        .fit(data)
        .predict([[1.0], [10], [100]])
    )
    assert found.tolist() == [0, 1, 2]
    data.x = (
        torch.rand(COUNT, 300) < torch.tensor([0.02, 0.07, 0.18])[data.y, None]
    ).float()
    assert accuracies(data).min() > 0.9


def test_a_modality_on_few_rows_counts_only_where_it_is_alone(kind):
    data = small_graph(1000)
    data.x_image_missing = torch.arange(1000) % 50 > 0
    model, text, image = (
        quick(kind).fit(data),
        data.x_text[:9],
        data.x_image[:9],
    )
    assert torch.equal(
        output(model, {'text': text, 'image': image}),
        output(model, {'text': text}),
    )
    assert output(model, {'image': image}).std(0).min() > 0


def test_the_unit_and_direction_of_edges_mean_nothing(kind):
    def run(data):
        return output(quick(kind).fit(data), data, use_edges=True)

    data = small_graph()
    data.edge_weight = data.edge_index.sum(0) % 3 + 1.0
    expected = run(data)
    once = data.edge_subgraph(data.edge_index[0] < data.edge_index[1])
    once.edge_weight = 0.001 * once.edge_weight
    torch.testing.assert_close(run(once), expected, atol=2e-3, rtol=0)


def test_a_node_that_only_cites_others_uses_those_edges(fitted):
    data = small_graph()
    new = data.test_mask.nonzero()[0]
    cites = torch.stack([new.repeat(10), data.train_mask.nonzero()[:10, 0]])
    data.edge_index = torch.cat([data.edge_index, cites], dim=1)
    data.edge_type = torch.cat([data.edge_type, torch.zeros(10).long()])
    assert not torch.allclose(
        output(fitted, data, use_edges=True)[new],
        output(fitted, data)[new],
        atol=1e-3,
    )


def test_a_placeholder_in_half_of_a_relation():
    data = whole_graph(1500, modalities={'x': 30}, signal=1.5)
    director = (data.y + 3 * torch.randint(60, (1500,))).numpy().astype(str)
    scores = []
    for blank in (None, 'unknown'):
        table = pd.DataFrame(
            {'director': np.where(np.arange(1500) % 2, director, blank)}
        )
        model = ColdStartEmbedder(0).fit(
            from_table(table, data.x, relations=['director'])
        )
        assert min(model.trust_.values()) > 0.7
        part = torch.arange(1500) // 500
        scores.append(
            linear_probe(
                model.transform(data.x), data.y, part == 0, part == 1, part == 2
            )['micro_f1']
        )
    assert scores[1] > scores[0] - 0.03


def test_frames_keep_their_index_and_masks_are_aligned():
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(60, 2)), columns=['a', 'b']
    )
    table['y'] = table.a > 0
    data = from_table(table, {'a': table[['a']], 'b': table[['b']]}, label='y')
    model = quick(ColdStartClassifier).fit(data)
    expected, shuffled = (
        model.predict_frame(data),
        table.sample(frac=1, random_state=0),
    )
    nodes = {'a': shuffled[['a']], 'b': shuffled[['b']]}
    pd.testing.assert_frame_equal(
        model.predict_frame(nodes).sort_index(),
        expected,
        check_names=False,
        atol=1e-5,
    )
    for given, mask in (
        (nodes, table.y),
        (data, shuffled.y),
        (data, table.y.to_numpy().astype(int)),
    ):
        assert set(model.predict_frame(given, index=mask).index) == set(
            table.index[table.y]
        )
    with pytest.raises(ValueError, match='another index'):
        model.predict({**nodes, 'b': table[['b']]})


@pytest.mark.parametrize(
    'values', [[1, 2, 3], [False, True, True], [-2, 0, 2], [0.5, 1.5, 2.5]]
)
def test_predictions_are_the_columns_own_values(values, tmp_path):
    data = whole_graph(signal=6.0)
    table = pd.DataFrame({'y': np.array(values)[data.y]})
    quick(ColdStartClassifier).fit(
        from_table(table, data.x_text, label='y')
    ).save(tmp_path / 'model.pt')
    model = ColdStartClassifier.load(tmp_path / 'model.pt')
    found = model.predict_frame(data.x_text)['prediction']
    assert found.dtype == table.y.dtype and (found == table.y).mean() > 0.95
    if min(values) in (0, 1):
        assert (
            model.predict(data.x_text).cpu().numpy() == table.y
        ).mean() > 0.95


@pytest.mark.parametrize(
    'names',
    [
        ('train_idx', 'valid_idx', 'test_idx'),
        ('train_mask', 'valid_mask', 'test_mask'),
    ],
)
def test_other_names_for_a_split(names):
    data, other = small_graph(), small_graph()
    for name, part in zip(names, ('train', 'val', 'test'), strict=True):
        mask = other.pop(f'{part}_mask')
        other[name] = mask if 'mask' in name else mask.nonzero()[:, 0]
    found, expected = (
        quick(ColdStartClassifier).fit(d).predict_proba(d)
        for d in (other, data)
    )
    assert torch.equal(found, expected)


def test_a_graph_object_keeps_the_models_metapaths(kind):
    flat, data = whole_graph(), HeteroData()
    data['film'].update({'x': flat.x_text, 'y': flat.y})
    data['film', 'actor'].edge_index = torch.stack(
        [torch.arange(300), torch.arange(300) // 2]
    )
    data['actor', 'agent'].edge_index = torch.stack(
        [torch.arange(150), flat.y[::2]]
    )
    model = quick(
        kind, metapaths=[[('film', 'actor'), ('actor', 'agent')]]
    ).fit(Graph(data))
    assert len(model.views_) == 2
    assert torch.equal(
        output(model, Graph(data), use_edges=True),
        output(model, data, use_edges=True),
    )

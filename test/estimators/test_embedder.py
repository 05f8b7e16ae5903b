import pytest
import torch
from torch_geometric.data import Data

from helpers import graph, quick, same_weights, small_graph, whole_graph
from torch_geometric_cold import CoCoMGRecipe, ColdStartEmbedder
from torch_geometric_cold.data import Graph
from torch_geometric_cold.estimators.embedder.objective import Neighborhoods
from torch_geometric_cold.evaluation import clustering_scores
from torch_geometric_cold.transforms import EdgeNoise, HighOrderProximity


@pytest.mark.parametrize('features', ['one-hot', 'noisy', 'identity'])
def test_two_cliques(features):
    y = torch.arange(20) // 10
    x = {
        'one-hot': torch.eye(2)[y],
        'noisy': 2 * y[:, None] + 0.3 * torch.randn(20, 5),
        'identity': torch.eye(20),
    }[features]
    data = Data(x=x, edge_index=(y == y[:, None]).nonzero().t())
    z = ColdStartEmbedder(0, verbose=False).fit_transform(data)
    assert clustering_scores(z, y)['nmi'] == pytest.approx(1)


def test_labels_are_never_read():
    data = small_graph()
    expected = quick(ColdStartEmbedder, device='cpu').fit(data)
    data.y = torch.rand(7, 7)
    assert same_weights(
        quick(ColdStartEmbedder, device='cpu').fit(data), expected
    )


def test_cold_nodes_cluster_better_than_their_features():
    data = small_graph(1500)
    data.x_text = torch.cat([data.x_text, torch.randn(1500, 100)], dim=1)
    z = ColdStartEmbedder(0, verbose=False, epochs=30).fit_transform(data)
    raw = torch.cat(
        [
            data.x_text * ~data.x_text_missing[:, None],
            data.x_image * ~data.x_image_missing[:, None],
        ],
        dim=1,
    )
    found, plain = (
        clustering_scores(x, data.y, data.cold_mask)['nmi'] for x in (z, raw)
    )
    assert found > plain


def with_view(data, edge_index):
    data = data.clone()
    added = torch.full_like(edge_index[0], int(data.edge_type.max()) + 1)
    data.edge_index = torch.cat([data.edge_index, edge_index], dim=1)
    data.edge_type = torch.cat([data.edge_type, added])
    return data


@pytest.mark.parametrize('junk', ['pairs', 'groups'])
def test_a_meaningless_view_is_not_trusted(junk):
    data, group = whole_graph(3000), torch.randint(300, (3000,))
    edges = {
        'pairs': torch.randint(3000, (2, 30_000)),
        'groups': (group == group[:, None]).nonzero().t(),
    }[junk]
    model = quick(ColdStartEmbedder).fit(with_view(data, edges))
    *real, added = model.trust_.values()
    assert added < 0.3 and min(real) > 0.5


def test_weak_features_do_not_discredit_a_good_view():
    y = torch.arange(3000) % 3
    x = torch.randn(3000, 8) + 0.6 * torch.eye(3, 8)[y]
    edges = torch.randint(1000, (2, 15_000)) * 3 + torch.arange(15_000) % 3
    model = quick(ColdStartEmbedder).fit(Data(x=x, edge_index=edges))
    assert min(model.trust_.values()) > 0.8


def test_random_edges_do_no_harm():
    data = EdgeNoise(1.0, 0)(whole_graph(1500))
    model = ColdStartEmbedder(0, verbose=False, epochs=30).fit(data)
    raw = torch.cat([data.x_text, data.x_image], dim=1)
    plain, cold, warm = (
        clustering_scores(z, data.y)['nmi']
        for z in (
            raw / raw.std(0),
            model.transform(data),
            model.transform(data, use_edges=True),
        )
    )
    assert min(cold, warm) > plain - 0.02


@pytest.mark.parametrize('added', ['random', 'coarse', 'duplicated', 'tied'])
def test_an_added_view_costs_little(added):
    data = whole_graph(1500, num_views=1, modalities={'x': 24}, signal=2.2)
    data.x = torch.cat([data.x, torch.randn(1500, 1)], dim=1)
    group = (
        data.x[:, -1].argsort().argsort() // 150
        if added == 'tied'
        else torch.randint(4, (1500,))
    )
    edges = {
        'random': torch.randint(1500, (2, 9000)),
        'duplicated': data.edge_index,
    }.get(added, (group == group[:, None]).nonzero().t())
    plain, before, after = (
        clustering_scores(z, data.y)['nmi']
        for z in (
            data.x,
            *(
                ColdStartEmbedder(0).fit_transform(d)
                for d in (data, with_view(data, edges))
            ),
        )
    )
    assert after > before - 0.02 and after > plain


def test_a_view_that_restates_a_column_and_tells_more_is_kept():
    y, flag = torch.arange(2000) % 4, torch.arange(2000) // 4 % 2
    x = torch.cat([torch.randn(2000, 8) + torch.eye(8)[y], flag[:, None]], 1)
    pairs = torch.randint(250, (2, 10_000)) * 8 + torch.arange(10_000) % 8
    data = Data(x=x, edge_index=pairs, edge_type=torch.zeros(10_000).long())
    only_flag = torch.randint(1000, (2, 10_000)) * 2 + torch.arange(10_000) % 2
    only_flag = flag.argsort(stable=True).view(2, -1).t().flatten()[only_flag]
    model = quick(ColdStartEmbedder).fit(with_view(data, only_flag))
    assert list(model.trust_.values()) == [1, 0]


def test_the_first_columns_matter_most():
    data = whole_graph(1500, modalities={'x': 100})
    z = ColdStartEmbedder(0).fit_transform(data)
    assert (z.var(0).diff() <= 1e-6).all()
    first, whole = (clustering_scores(x, data.y)['nmi'] for x in (z[:, :8], z))
    assert first > whole - 0.03


def test_fifty_views_need_one_encoder():
    model = quick(ColdStartEmbedder).fit(whole_graph(200, num_views=50))
    assert len(model.trust_) == 50 and model.network_.model.num_views == 1


@pytest.mark.parametrize('recipe', ['default', 'paper'])
@pytest.mark.parametrize('proximity', ['walks', 'exact'])
def test_the_papers_terms_fall(recipe, proximity):
    model = quick(ColdStartEmbedder, recipe=recipe, proximity=proximity)
    first, *_, last = model.set_params(epochs=20).fit(small_graph()).history_
    terms = {'local', 'decorrelation'}
    terms |= {'consistency'} if recipe == 'paper' else {'guide'}
    assert set(first) == {'epoch', 'loss', *terms}
    assert last['local'] < first['local'] and last['loss'] < first['loss']


@pytest.mark.parametrize(
    'setting',
    [
        {'tau': 3.0},
        {'order': 1},
        {'order': 3},
        {'alpha': 2.0},
        {'beta': 0.0},
        {'gamma': 0.0},
        {'guide': 1.0},
        {'dropout': 0.2},
        {'num_rows': 64},
        {'proximity': 'exact'},
        {'recipe': CoCoMGRecipe(num_neighbors=0)},
        {'recipe': CoCoMGRecipe(num_neighbors=0, shared_encoder=False)},
    ],
    ids=str,
)
def test_each_setting_changes_the_default(setting):
    data = small_graph()
    plain, changed = (
        quick(ColdStartEmbedder, **options).fit_transform(data)
        for options in ({}, setting)
    )
    assert (plain @ plain.t() - changed @ changed.t()).abs().max() > 0.01


@pytest.mark.parametrize(
    'setting',
    [
        {'tau': 2, 'alpha': 0},
        {'order': 3, 'alpha': 0, 'proximity': 'exact'},
        {'gamma': 1, 'beta': 0},
        {'beta': 1, 'gamma': 0},
    ],
)
def test_a_setting_without_effect_is_refused(setting):
    with pytest.raises(ValueError, match="'{}' has no.*'{}'".format(*setting)):
        quick(ColdStartEmbedder, **setting).fit(small_graph())


@pytest.mark.parametrize('order', [1, 2, 3, 4])
def test_the_ends_of_walks_are_at_most_the_order_apart(order):
    line = graph([(i, i + 1) for i in range(20)], 21, True, x=torch.eye(21))
    (view,) = Graph(line).views.values()
    ends = Neighborhoods(view, order).walks(
        torch.full((500,), 10), torch.Generator().manual_seed(0)
    )
    assert (ends[:, 0] == 10).all()
    assert (ends.amax(1) - ends.amin(1)).max() == order


@pytest.mark.parametrize(
    'count, columns, tau, steps',
    [
        (100, 5, 1, 340),
        (3600, 0, 1, 680),
        (3600, 2000, 1, 340),
        (16_000, 5000, 4, 857),
        (10**6, 100, 6, 1123),
    ],
)
def test_tau_and_the_steps_grow_with_the_graph(count, columns, tau, steps):
    recipe = CoCoMGRecipe().sized(count, columns)
    assert (recipe.tau, recipe.steps) == (tau, steps)
    assert CoCoMGRecipe(tau=2.0).sized(count, columns).tau == 2


def test_a_warm_start_keeps_tau(tmp_path):
    quick(ColdStartEmbedder, tau=4.0).fit(small_graph()).save(tmp_path / 'a.pt')
    kept, reset = (
        ColdStartEmbedder.load(tmp_path / 'a.pt', 'cpu')
        .set_params(tau=tau, warm_start=True)
        .fit(small_graph())
        .history_[0]['local']
        for tau in (None, 1.0)
    )
    assert kept < reset - 0.1


def test_a_given_proximity_is_used_as_it_is():
    data, options = small_graph(), {'recipe': 'paper', 'precision': 'float32'}
    given = HighOrderProximity(2, normalize=True, add_self_loops=True)(data)
    found = quick(ColdStartEmbedder, **options).fit(given).history_[0]
    model = quick(ColdStartEmbedder, order=2, **options)
    with pytest.raises(ValueError, match="'order' has no effect"):
        model.fit(given)
    expected = model.fit(data).history_[0]
    assert found == pytest.approx(expected, abs=1e-4)


def test_the_exact_loss_is_refused_on_a_large_graph():
    with pytest.raises(MemoryError, match="GB.*proximity='walks'"):
        quick(ColdStartEmbedder, recipe='paper').fit(
            whole_graph(400_000, degree=0.1)
        )


def test_training_stops_when_the_loss_does():
    model = quick(
        ColdStartEmbedder, epochs=200, patience=2, lr=1e-9, recipe='paper'
    ).fit(small_graph())
    assert len(model.history_) < 30


def test_warm_start_keeps_the_space():
    data = whole_graph(900)
    model = ColdStartEmbedder(0, verbose=False, warm_start=True).fit(
        data.subgraph(torch.arange(700))
    )
    before = model.transform(data)
    after = model.fit(data).transform(data)
    assert 0.85 < (before * after).sum(1).mean() < 0.9999

"""What estimators read of other node types, from graphs and from raw rows."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.metrics import r2_score
from torch_geometric.data import HeteroData

from helpers import bibliography, output, quick, same_weights, shop, shop_graph
from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
    ColdStartRegressor,
)
from torch_geometric_cold.data import from_table, from_tables
from torch_geometric_cold.evaluation import cold_start_report
from torch_geometric_cold.transforms import ColdStartSplit

WRITES, IN = ('author', 'writes', 'paper'), ('paper', 'in', 'venue')
split = ColdStartSplit(0.1, 0.3, seed=0)
readers = pytest.mark.parametrize(
    'kind', [ColdStartClassifier, ColdStartEmbedder]
)


def accuracy(model, data, test, **options):
    guess = model.predict(data, index=test, **options)
    return float((guess == data['author'].y[test]).float().mean())


@pytest.fixture(scope='module')
def seller():
    return quick(ColdStartClassifier, epochs=20).fit(shop_graph(*shop()))


@pytest.mark.parametrize('has_features', [True, False])
def test_new_authors_are_known_by_their_papers_and_venues(has_features):
    whole = bibliography()
    if not has_features:
        del whole['author'].x
    data = split(whole)
    model, test = quick(ColdStartClassifier).fit(data), data['author'].test_mask
    assert model.views_ == [
        'author__writes__paper',
        'author__writes__paper, paper__in__venue',
    ]
    assert accuracy(model, whole, test, use_edges=True) > 0.97
    assert accuracy(model, data, test) < 0.5
    # The validation nodes had no links, and must not flatten these answers.
    proba = model.predict_proba(whole, use_edges=True, index=test)
    assert proba.amax(1).mean() > 0.85


def test_paths_of_noise_are_left_out():
    data = bibliography()
    for i in range(9):
        data[f'junk{i}'].x = torch.randn(50, 3)
        for name in ('author', 'paper'):
            count = data[name].num_nodes
            index = torch.stack(
                [torch.arange(count), torch.randint(50, (count,))]
            )
            data[name, 'has', f'junk{i}'].edge_index = index
    model = quick(ColdStartClassifier, epochs=1).fit(data)
    read = {(path.end, path.modality) for path in model.reach_.paths}
    assert read == {('paper', 'x'), ('venue', None)}


@readers
def test_what_only_cold_nodes_reach_teaches_nothing(kind):
    first = bibliography()
    first['author'].cold_mask = cold = torch.arange(300) < 60
    second, theirs = first.clone(), cold.repeat(2)
    second['paper'].x[theirs] *= 100
    second[IN].edge_index[1, theirs] = 0
    second[WRITES].edge_index[1, theirs] = 599
    models = [quick(kind, device='cpu').fit(data) for data in (first, second)]
    assert models[0].reach_.paths and same_weights(*models)


def test_far_nodes_are_recognised_by_id_or_not_at_all():
    data, everyone = bibliography(), torch.arange(300)
    model = quick(ColdStartClassifier).fit(data)
    assert (
        accuracy(model, bibliography(seed=1), everyone, use_edges=True) > 0.97
    )
    renumbered = data.clone()
    renumbered[IN].edge_index[1] += 1
    renumbered['venue'].num_nodes = 7
    with pytest.warns(UserWarning, match="'venue' nodes cannot be matched"):
        assert accuracy(model, renumbered, everyone, use_edges=True) > 0.85

    data['venue'].node_id = list('abcdef')
    renumbered['venue'].node_id = list('zabcdef')
    expected = model.fit(data).predict_proba(data, use_edges=True)
    torch.testing.assert_close(
        model.predict_proba(renumbered, use_edges=True), expected
    )
    by_position = model.to_module()(data.x_dict, data.edge_index_dict)
    torch.testing.assert_close(by_position.exp(), expected)


@pytest.mark.parametrize('x', [torch.arange(6), list('abcdef')])
def test_a_far_feature_that_is_no_matrix_is_passed_over(x):
    data = bibliography()
    data['venue'].x = x
    with pytest.warns(UserWarning, match="feature of 'venue' is not read"):
        assert quick(ColdStartClassifier).fit(data).views_[1:]


def test_the_number_of_links_counts():
    def graph(seed):
        data, rng = HeteroData(), np.random.default_rng(seed)
        count = torch.tensor(rng.integers(1, 10, 400))
        data['user'].y, buyer = (
            (count > 5).long(),
            torch.repeat_interleave(count),
        )
        data['user', 'made', 'purchase'].edge_index = torch.stack(
            [buyer, torch.arange(len(buyer))]
        )
        return data

    model = quick(ColdStartClassifier).fit(graph(0))
    assert [path.modality for path in model.reach_.paths] == ['count']
    assert model.score(graph(1)) > 0.97


def orders_in_shops(num_shops, seed, rule):
    generator, data = torch.Generator().manual_seed(seed), HeteroData()
    own, far, luck = (
        torch.randn(size, generator=generator)
        for size in ((800, 1), (num_shops, 5), (num_shops,))
    )
    shop = torch.randint(num_shops, (800,), generator=generator)
    data['order'].x, data['shop'].x = own, far
    data['order'].y = rule(own[:, 0], far[shop, 0], luck[shop])
    data['order', 'at', 'shop'].edge_index = torch.stack(
        [torch.arange(800), shop]
    )
    return data


def test_few_parents_are_not_memorised():
    def rule(own, far, luck):
        return own + far + luck / 2

    model = quick(ColdStartRegressor, epochs=30).fit(
        orders_in_shops(40, 0, rule)
    )
    new = orders_in_shops(400, 1, rule)
    found = model.predict(new, use_edges=True).cpu()
    assert r2_score(new['order'].y, found) > 0.8  # Of 0.89 at most.


def test_a_parent_that_only_interacts_is_chosen():
    data = orders_in_shops(300, 0, lambda own, far, luck: own * far)
    model = quick(ColdStartRegressor, epochs=1).fit(data)
    assert [path.modality for path in model.reach_.paths] == ['x']


def test_raw_rows_reach_the_fitted_customers(seller, tmp_path):
    orders = shop()[0]
    rng = np.random.default_rng(1)
    new = orders.assign(price=rng.permutation(orders.price))[
        ['price', 'customer']
    ]
    truth = orders.value + (new.price - orders.price) / 3 > 0
    seller.save(tmp_path / 'model.pt')
    found = seller.predict_frame(new)
    assert ((found.prediction == 'yes') == truth).mean() > 0.9
    for model in (
        seller.load(tmp_path / 'model.pt'),
        pickle.loads(pickle.dumps(seller)),
    ):
        lists = new.assign(customer=[[x, 'stranger'] for x in new.customer])
        assert (
            model.predict_frame(lists).prediction == found.prediction
        ).mean() > 0.97
        pd.testing.assert_frame_equal(model.predict_frame(new), found)
    alone = seller.predict_proba(new[['price']])
    for empty in ([None] * 600, [[]] * 600, ['stranger'] * 600):
        torch.testing.assert_close(
            seller.predict_proba(new.assign(customer=empty)), alone
        )


@pytest.mark.parametrize(
    'column, message',
    [
        ({'customer': 'c1|c2'}, 'joined ids'),
        ({'customers': 'c1'}, 'Rename it'),
        ({'Customer ID': 'c1'}, 'Rename it'),
    ],
)
def test_links_that_would_be_lost_are_refused(seller, column, message):
    with pytest.raises(ValueError, match=message):
        seller.predict(pd.DataFrame([{'price': 1.0, **column}]))


def test_a_dict_of_tables_is_refused(seller):
    with pytest.raises(ValueError, match="'from_tables'"):
        seller.predict(dict(zip(['order', 'customer'], shop(), strict=True)))


def test_a_column_must_tell_two_relations_apart():
    orders, customers = shop()
    orders['payer'] = orders.customer[::-1].to_numpy()
    nodes = {
        'order': {
            'table': orders,
            'id': 'id',
            'features': ['price'],
            'label': 'large',
        },
        'person': {'table': customers, 'id': 'id', 'features': ['wealth']},
    }
    edges = {
        ('order', name, 'person'): {
            'table': orders,
            'source': 'id',
            'target': name,
        }
        for name in ('customer', 'payer')
    }
    model = quick(ColdStartClassifier).fit(from_tables(nodes, edges))
    assert model.score(orders, orders.large) > 0.75
    with pytest.raises(ValueError, match="Several relations lead to 'person'"):
        model.predict(orders[['price']].assign(person='c1'))


def test_new_rows_whose_parents_are_new_too():
    options = {'label': None, 'target': 'value'}
    model = ColdStartRegressor(0).fit(shop_graph(*shop(), **options))
    orders, customers = shop(200, seed=1, prefix='new')
    data = shop_graph(orders, customers, model.column_kinds_, label=None)
    assert (
        r2_score(orders.value, model.predict(data, use_edges=True).cpu()) > 0.95
    )
    with pytest.raises(
        ValueError, match="'customer': .* 'kinds=model.column_kinds_'"
    ):
        customers['wealth'] = 'rich'
        model.predict(shop_graph(orders, customers), use_edges=True)


def test_raw_rows_may_name_older_rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({'id': range(900), 'size': rng.normal(size=900)})
    rows['topic'] = rows.id % 3
    cited = rows.topic.to_numpy()[:, None] + 3 * rng.integers(60, size=(900, 3))
    pairs = pd.DataFrame(
        {'source': np.arange(600).repeat(3), 'target': cited[:600].ravel()}
    )
    data = from_table(
        rows[:600],
        ['size'],
        id='id',
        label='topic',
        edges=pairs,
        node_type='paper',
    )
    model, new = quick(ColdStartClassifier).fit(data), rows[600:]
    assert model.score(new.assign(paper=cited[600:].tolist()), new.topic) > 0.9


def test_an_embedding_follows_known_links():
    orders, customers = shop()
    model = ColdStartEmbedder(0, channels=(32, 8), node_type='order', epochs=20)
    model.fit(shop_graph(orders, customers, features=None, label=None))
    z = model.transform(pd.DataFrame({'customer': customers.id})).cpu()
    same = torch.tensor(
        customers.region.to_numpy()[:, None] == customers.region.to_numpy()
    )
    assert (z @ z.t())[same].mean() > (z @ z.t())[~same].mean() + 0.2


def test_known_links_guide_the_ranking_and_are_left_out():
    rng = np.random.default_rng(0)
    films = np.array(
        [10 * (i % 8) + rng.permutation(10)[:6] for i in range(400)]
    )
    users = pd.DataFrame({'id': range(400), 'age': rng.normal(size=400)})
    log = pd.DataFrame(
        {'user': np.arange(400).repeat(6), 'film': films.ravel()}
    )

    def graph(users, log):
        return from_tables(
            {'user': {'table': users, 'id': 'id', 'features': ['age']}},
            {
                ('user', 'saw', 'film'): {
                    'table': log,
                    'source': 'user',
                    'target': 'film',
                }
            },
        )

    model = quick(ColdStartLinkPredictor).fit(graph(users[:300], log[:1800]))
    known = films[300:, :3]
    found = model.predict_frame(
        users[300:].assign(film=known.tolist()), 7, 'film'
    )
    ids = found.id.to_numpy().reshape(100, 7)
    assert not (ids[:, :, None] == known[:, None]).any()
    assert (ids // 10 == known[:, :1] // 10).mean() > 0.9
    new = graph(users[300:], log[1800:].groupby('user').head(3))
    again = model.predict_frame(new, 7, 'film', use_edges=True)
    assert again.id.tolist() == found.id.tolist()


@readers
def test_a_warm_start_and_a_resumed_fit_keep_the_paths(kind, tmp_path):
    data, path = bibliography(), tmp_path / 'fit.pt'
    model = quick(kind, device='cpu', warm_start=True)
    with pytest.raises(ZeroDivisionError):
        model.fit(
            data, checkpoint=path, callback=lambda r: 1 / (r['epoch'] - 2) > 9
        )
    model.fit(data, checkpoint=path)
    assert same_weights(model, quick(kind, device='cpu').fit(data))
    paths = model.reach_.paths
    assert model.fit(bibliography(150, seed=1)).reach_.paths == paths != []


@readers
def test_an_x_dict_and_a_matrix_are_cold_nodes(kind):
    data = bibliography()
    model = quick(kind).fit(data)
    for nodes in (data.x_dict, data['author'].x):
        assert torch.equal(output(model, nodes), output(model, data))


def test_onnx_takes_the_links_of_raw_rows_alone(seller, tmp_path):
    data = bibliography()
    author = quick(ColdStartClassifier).fit(data)
    for model, nodes, count in ((seller, shop()[0], 8), (author, data, 2)):
        model.export_onnx(tmp_path / 'model.onnx')
        inputs = model.onnx_inputs(nodes)
        session = onnxruntime.InferenceSession(tmp_path / 'model.onnx')
        expected = model.predict_proba(nodes).cpu()
        assert len(inputs) >= count and (count > 2 or len(inputs) == 2)
        assert np.allclose(session.run(None, inputs)[0], expected, atol=1e-4)


def test_the_report_gives_its_baseline_the_same_links():
    whole = shop_graph(*shop(), features=None)
    data = split(whole)
    model = quick(ColdStartClassifier).fit(data)
    with pytest.raises(ValueError, match="as 'whole'"):
        cold_start_report(model, data)
    with pytest.raises(ValueError, match='node for node'):
        cold_start_report(model, data, shop_graph(*shop(seed=1)))
    report = cold_start_report(model, data, whole)
    assert report.baseline.endswith("on neighbours' means")
    assert min(report.metrics['accuracy'][1:3]) > 0.8
    assert data['order', 'by', 'customer'].num_edges == 360

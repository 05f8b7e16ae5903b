import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.typing import WITH_TORCH_SPARSE

from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
    ColdStartRegressor,
    LinkRecipe,
)
from torch_geometric_cold.data import from_tables
from torch_geometric_cold.datasets import synthetic_graph
from torch_geometric_cold.transforms import ColdStartSplit, HideModalities

ROOT = Path(__file__).parents[1]
ESTIMATORS = [
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
    ColdStartRegressor,
]
needs_sparse = pytest.mark.skipif(
    not WITH_TORCH_SPARSE, reason='needs torch-sparse'
)
FORMS = [
    'flat',
    'hetero',
    'coo',
    'csr',
    'hetero-csr',
    pytest.param('sparse-tensor', marks=needs_sparse),
]


def graph(pairs, num_nodes=None, both_ways=False, **attributes):
    index = torch.tensor(pairs, dtype=torch.long).view(-1, 2).t()
    if both_ways:
        index = torch.cat([index, index.flip(0)], dim=1)
    return Data(edge_index=index, num_nodes=num_nodes, **attributes)


def path(**attributes):
    return graph([(0, 1), (1, 2)], 3, True, **attributes)


def mask(nodes, size):
    return torch.isin(torch.arange(size), torch.tensor(nodes))


def random_graph(seed):
    """Directed, with repeats and loops, weighted or not, and at times empty."""
    generator = torch.Generator().manual_seed(seed)
    size, count = 6 + seed % 7, (0, 4, 12, 25)[seed % 4]
    data = Data(
        edge_index=torch.randint(size, (2, count), generator=generator),
        x=torch.randn(size, 3, generator=generator),
        y=torch.randint(2, (size,), generator=generator),
        num_nodes=size,
    )
    if seed % 3:
        data.edge_weight = torch.rand(count, generator=generator) + 0.1
    return data


def in_form(data, form):
    """The same graph in another container or kind of adjacency."""
    data = data.clone()
    if form.startswith('hetero'):
        flat, data = data, HeteroData()
        for key, value in flat.to_dict().items():
            data[('n', 'to', 'n') if 'edge' in key else 'n'][key] = value
    if form in ('flat', 'hetero'):
        return data
    store = data.edge_stores[0]
    size = (data.num_nodes, data.num_nodes)
    if form == 'sparse-tensor':
        return ToSparseTensor()(data)
    index = store.pop('edge_index').flip(0)
    weight = store.pop('edge_weight', torch.ones(index.size(1)))
    adj = torch.sparse_coo_tensor(index, weight, size)
    store.adj_t = adj if form == 'coo' else adj.to_sparse_csr()
    return data


def adjacency(data, view=None):
    """The dense A[source, target] of a graph's first edge store."""
    store = data.edge_stores[0]
    if 'adj_t' in store:
        # A `SparseTensor` densifies a repeated entry without summing it.
        adj = store.adj_t
        if not isinstance(adj, torch.Tensor):
            adj = adj.to_torch_sparse_coo_tensor()
        return adj.to_dense().t().float()
    weight = store.get(
        'edge_weight', torch.ones_like(store.edge_index[0]).float()
    )
    if view is not None:
        weight = weight * (store.edge_type == view)
    return weight.new_zeros(data.num_nodes, data.num_nodes).index_put(
        tuple(store.edge_index.long()), weight, accumulate=True
    )


def gcn_operator(adj):
    adj = adj + (adj.diagonal() == 0).float().diag()
    scale = adj.sum(0).rsqrt()
    return (scale[:, None] * adj * scale).t()


def assert_same_graph(a, b):
    for left, right in zip(a.stores, b.stores, strict=True):
        assert set(left) == set(right)
        for key, value in left.items():
            if getattr(value, 'is_sparse', False):  # It may be very wide.
                torch.testing.assert_close(
                    value, right[key], rtol=0, atol=0, equal_nan=True
                )
            elif hasattr(value, 'to_dense'):
                torch.testing.assert_close(
                    value.to_dense(),
                    right[key].to_dense(),
                    rtol=0,
                    atol=0,
                    equal_nan=True,
                )
            else:
                assert value == right[key]


def whole_graph(num_nodes=300, **options):
    defaults = {'modalities': {'x_text': 12, 'x_image': 8}, 'signal': 2.5}
    return synthetic_graph(num_nodes, 3, **defaults | options)


def small_graph(num_nodes=300, **options):
    return HideModalities(0)(
        ColdStartSplit(0.15, 0.15, 0.3, 0)(whole_graph(num_nodes, **options))
    )


BOOK_FEATURES = ['title', 'price', 'published', 'country', 'signed']


def books(count, seed=0):
    """A raw table, in which the title and the author tell the genre."""
    rng = np.random.default_rng(seed)
    genre = rng.integers(3, size=count)
    words = np.where(
        rng.random((count, 4)) < 0.3,
        genre[:, None],
        rng.integers(3, size=(count, 4)),
    )
    author = genre + 3 * rng.integers(20, size=count)
    price = rng.lognormal(2, 1, count).round(2)
    names = np.array(['crime', 'poetry', 'travel'])[genre]
    return pd.DataFrame(
        {
            'isbn': [f'{seed}{i:05}x' for i in range(count)],
            'title': [
                ' '.join(f'w{w}' for w in row)
                for row in words + 3 * rng.integers(15, size=words.shape)
            ],
            'price': np.where(rng.random(count) < 0.1, np.nan, price),
            'published': np.datetime64('2000-01-01')
            + rng.integers(9000, size=count).astype('m8[D]'),
            'country': rng.choice(['Peru', 'Japan', 'Namibia'], count),
            'signed': rng.random(count) < 0.3,
            'author': [f'author {i}' for i in author],
            'genre': names,
            'tags': [
                [name, 'cheap'][: 1 + (cost < 7)]
                for name, cost in zip(names.tolist(), price, strict=True)
            ],
            'rating': 100
            + 5 * genre
            + 2 * np.log(price)
            + rng.normal(size=count),
        }
    )


def shop(count=600, seed=0, prefix=''):
    """Orders, whose class shows in their customer's row and that one's region,
    and a little in their own.
    """
    rng = np.random.default_rng(seed)
    size = count // 4
    region, wealth = rng.integers(6, size=size), rng.normal(size=size)
    customers = pd.DataFrame(
        {
            'id': [f'c{prefix}{i}' for i in range(size)],
            'wealth': wealth,
            'motto': [
                f'like{i} thing{i % 7} a lot'
                for i in rng.integers(50, size=size)
            ],
            'region': [f'r{i}' for i in region],
        }
    )
    buyer, price = rng.integers(size, size=count), rng.normal(size=count)
    value = wealth[buyer] + region[buyer] % 2 * 2 - 1 + price / 3
    orders = pd.DataFrame(
        {
            'id': [f'o{prefix}{i}' for i in range(count)],
            'price': price,
            'customer': customers.id.to_numpy()[buyer],
            'value': value,
            'large': np.where(value > 0, 'yes', 'no'),
        }
    )
    return orders, customers


def shop_graph(orders, customers, kinds=None, **changes):
    order = {'features': ['price'], 'label': 'large', **changes}
    customer = {'features': ['wealth', 'motto'], 'relations': ['region']}
    return from_tables(
        {
            'order': {'table': orders, 'id': 'id', 'kinds': kinds, **order},
            'customer': {
                'table': customers,
                'id': 'id',
                'kinds': kinds,
                **customer,
            },
        },
        {
            ('order', 'by', 'customer'): {
                'table': orders,
                'source': 'id',
                'target': 'customer',
            }
        },
    )


def bibliography(count=300, seed=0):
    """Authors in three areas, which show in their papers and those venues."""
    generator = torch.Generator().manual_seed(seed)
    data, area = HeteroData(), torch.arange(2 * count) % 3
    data['author'].x = torch.randn(count, 4, generator=generator)
    data['author'].y = area[:count]
    noise = torch.randn(2 * count, 3, generator=generator)
    data['paper'].x = 2 * torch.eye(3)[area] + noise
    data['venue'].num_nodes = 6
    papers = torch.arange(2 * count)
    venue = area + 3 * torch.randint(2, area.shape, generator=generator)
    data['author', 'writes', 'paper'].edge_index = torch.stack(
        [papers % count, papers]
    )
    data['paper', 'in', 'venue'].edge_index = torch.stack([papers, venue])
    return data


def interactions(drift=True):
    """400 users who arrive in turn, and see 12 of 100 films, most of them of
    one genre. Their job tells half of it. With drift they see those of the day.
    """
    rng = np.random.default_rng(0)
    taste, genre = rng.integers(4, size=400), np.arange(100) % 4
    users = pd.DataFrame({'id': range(400), 'job': np.array([*'aabb'])[taste]})
    users['taste'] = np.array([*'WXYZ'])[taste]
    films = pd.DataFrame({'id': [f'f{i}' for i in range(100)]})
    films['genre'] = np.array([*'WXYZ'])[genre]
    age = np.arange(400)[:, None] // 8 + 30 - np.arange(100)
    appeal = 3.0 * (genre == taste[:, None]) + rng.gumbel(size=age.shape)
    appeal -= drift * (np.abs(age) / 8 + 99 * (age < -8))
    seen = rng.permuted((-appeal).argsort()[:, :12], axis=1).ravel()
    log = pd.DataFrame({'user': users.id.repeat(12).to_numpy()})
    log['film'], log['time'] = films.id.to_numpy()[seen], np.arange(4800) / 100
    return users, films, log


def log_graph(users, films, log, feature='job', time='time', weight=None):
    nodes = {'user': {'table': users, 'id': 'id', 'features': feature}}
    if len(films) > 0:
        nodes['film'] = {'table': films, 'id': 'id', 'features': ['genre']}
    links = {'source': 'user', 'target': 'film', 'time': time, 'weight': weight}
    return from_tables(
        nodes, {('user', 'saw', 'film'): {'table': log, **links}}
    )


def quick(kind, **options):
    size = {
        ColdStartEmbedder: {'channels': (32, 8)},
        ColdStartLinkPredictor: {
            'recipe': LinkRecipe(channels=(32, 8), ranker_steps=10)
        },
    }.get(kind, {'hidden_channels': 16})
    if kind is ColdStartLinkPredictor:
        options.pop('recipe', None)
    return kind(**{'seed': 0, 'verbose': False, 'epochs': 4, **size, **options})


def output(model, nodes, **options):
    if isinstance(model, ColdStartLinkPredictor):
        return model.predict(nodes, **options)[1]
    if isinstance(model, ColdStartRegressor):
        return model.predict(nodes, **options)[:, None]
    classifies = isinstance(model, ColdStartClassifier)
    return (model.predict_proba if classifies else model.transform)(
        nodes, **options
    )


def same_weights(a, b):
    left, right = a.network_.state_dict(), b.network_.state_dict()
    return all(torch.equal(left[key], right[key]) for key in left)


def python(*arguments, **options):
    """Runs a fresh interpreter, and returns the finished process."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        text=True,
        capture_output=True,
        timeout=300,
        **options,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def other_eigenvectors(matrix, eigh=torch.linalg.eigh):
    """An answer as right as torch's, which other hardware might give."""
    values, vectors = eigh(matrix)
    return values, vectors * (-1) ** torch.arange(len(values))


class RunsCode:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), 'w')

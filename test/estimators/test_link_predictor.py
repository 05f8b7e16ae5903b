import pytest
import torch
from torch_geometric.data import Data, HeteroData

from helpers import BOOK_FEATURES, books, quick, small_graph
from torch_geometric_cold import ColdStartLinkPredictor, LinkRecipe
from torch_geometric_cold.data import from_table
from torch_geometric_cold.evaluation import link_report, ranking_scores
from torch_geometric_cold.ops import SparseMatrix
from torch_geometric_cold.transforms import ColdStartSplit


@pytest.fixture(scope='module')
def ring():
    """Two of twelve columns place a node on a ring, beside its neighbours."""
    generator = torch.Generator().manual_seed(0)
    angle = torch.arange(800) * (2 * torch.pi / 800)
    x = torch.cat(
        [
            angle.sin()[:, None],
            angle.cos()[:, None],
            torch.randn(800, 10, generator=generator),
        ],
        1,
    )
    source = torch.arange(800).repeat(5)
    target = (source + torch.arange(1, 6).repeat_interleave(800)) % 800
    whole = Data(x=x, edge_index=torch.stack([source, target]))
    data = ColdStartSplit(seed=0)(whole)
    return whole, data, ColdStartLinkPredictor(0, 'cpu', epochs=40).fit(data)


def test_it_beats_the_simple_rules(ring):
    whole, data, model = ring
    scores = link_report(model, data, whole).scores
    ours = scores.pop('model')['recall']
    assert ours > 0.6 and ours > 2 * max(
        score['recall'] for score in scores.values()
    )


def test_rankings_are_sorted_warm_and_independent_of_their_batch(
    ring, tmp_path
):
    _, data, model = ring
    model.save(tmp_path / 'model.pt')
    index, score = ColdStartLinkPredictor.load(
        tmp_path / 'model.pt', 'cpu'
    ).predict(data.x, 15)
    assert index.shape == score.shape == (800, 15) and (score.diff() <= 0).all()
    assert (
        not data.cold_mask[index].any()
        and (index.sort().values.diff() > 0).all()
    )
    for rows in ([], [7], [300, 7]):
        torch.testing.assert_close(
            model.predict(data.x[rows], 15),
            (index[rows], score[rows]),
            atol=1e-4,
            rtol=0,
        )
    assert model.predict(data.x[:1], 640)[0].unique().numel() == 640
    with pytest.raises(ValueError, match='640 candidates'):
        model.predict(data.x, 641)


def test_the_first_links_and_the_report_do_not_depend_on_k(ring):
    whole, data, model = ring
    cold = data.test_mask.nonzero()[:, 0]
    index, score = model.predict(data, 20, index=cold)
    for k in (256, 257, 640):
        more = model.predict(data, k, index=cold)
        assert torch.equal(more[0][:, :20], index)
        torch.testing.assert_close(more[1][:, :20], score)
    distance = (torch.arange(800) - cold[:, None] + 400) % 800 - 400
    truth = (distance.abs() <= 5) & ~data.cold_mask
    assert link_report(model, data, whole).scores['model'][
        'recall'
    ] == pytest.approx(ranking_scores(index, truth)['recall'])


def test_queries_like_a_hub_are_expanded_a_few_at_a_time(monkeypatch):
    nodes = torch.arange(20_000)
    x = torch.cat([torch.eye(40)[nodes % 2], torch.eye(40)[nodes % 37]], 1)
    x[0] = torch.cat([torch.eye(40)[0], torch.eye(40)[39]])
    data = Data(x=x, edge_index=torch.stack([0 * nodes, nodes]))
    recipe = LinkRecipe(channels=(8,), ranker_steps=1, num_held_out=10)
    model = ColdStartLinkPredictor(0, 'cpu', recipe=recipe, epochs=1).fit(data)
    expected = model.predict(x[:1])[1].expand(128, -1)

    sizes, take = [], SparseMatrix.__getitem__

    def counting(matrix, rows):
        sizes.append(len((found := take(matrix, rows)).col))
        return found

    monkeypatch.setattr(SparseMatrix, '__getitem__', counting)
    found = model.predict(x[:1].repeat(128, 1))[1]
    torch.testing.assert_close(found, expected)
    assert 20_000 < max(sizes) < 600_000  # All at once would be 2,560,000.


def test_vectors_for_an_outside_index(ring):
    _, data, model = ring
    cold, (positions, keys) = (
        data.cold_mask.nonzero()[:, 0],
        model.key_vectors(),
    )
    best = positions[(model.query_vectors(data.x[cold]) @ keys.t()).argmax(1)]
    assert ((best - cold + 400) % 800 - 400).abs().median() < 20


def test_nothing_of_a_cold_node_reaches_it():
    data = small_graph()
    changed, cold = data.clone(), data.cold_mask.nonzero()[:, 0]
    changed.x_text[cold], changed.y = 1e6, None
    changed.edge_index = torch.cat(
        [data.edge_index, torch.stack([cold, cold - 1])], dim=1
    )
    changed.edge_type = torch.cat([data.edge_type, torch.zeros_like(cold)])
    found, expected = (
        quick(ColdStartLinkPredictor, device='cpu')
        .fit(d)
        .predict(data, view='0')
        for d in (changed, data)
    )
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


def test_a_view_through_users_ranks_those_that_warm_nodes_have():
    data, group = HeteroData(), torch.arange(300) % 10
    data['shop'].x = torch.eye(10)[group] + 0.1 * torch.randn(300, 10)
    data['shop'].cold_mask = torch.arange(300) == 0
    data['user', 'visits', 'shop'].edge_index = torch.stack(
        [(group + 1).index_fill(0, torch.tensor(0), 0), torch.arange(300)]
    )
    model = quick(ColdStartLinkPredictor, epochs=20).fit(data)
    assert torch.equal(model.predict(data, 1)[0][:, 0], group + 1)
    assert model.predict(data, 10, view='user')[0].min() == 1
    with pytest.raises(ValueError, match="'view' must name"):
        model.predict(data, view='buyer')


def test_a_sequel_finds_its_series_and_its_author():
    table = books(400)
    table.loc[:1, 'title'] = 'Night Harbour', 'Night Harbour Returns'
    table.loc[:1, 'author'] = 'Ann Lee'
    data = from_table(
        table, BOOK_FEATURES, id='isbn', relations=['author', 'country']
    )
    model = ColdStartLinkPredictor(0, epochs=30).fit(data)
    sequel = (
        books(1, seed=1)
        .assign(title='Night Harbour 3', author=None)
        .set_axis(['new'])
    )
    related = model.predict_frame(sequel, 3)
    assert set(table.isbn[:2]) < set(related['id'])
    assert related.index.tolist() == ['new'] * 3 and related[
        'rank'
    ].tolist() == [1, 2, 3]
    assert (
        'Ann Lee'
        in model.predict_frame(sequel, 3, view='author')['id'].tolist()
    )
    by_author = model.predict_frame(
        sequel.assign(title=None, author='Ann Lee'), 3
    )
    assert set(table.isbn[:2]) < set(by_author['id'])

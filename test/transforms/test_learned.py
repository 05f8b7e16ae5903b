"""The transforms that are fitted on the warm nodes."""

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from sklearn.linear_model import LogisticRegression
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import MLP

from helpers import FORMS, assert_same_graph, in_form, small_graph, whole_graph
from torch_geometric_cold.data import Graph
from torch_geometric_cold.evaluation import clustering_scores
from torch_geometric_cold.transforms import (
    ColdStartSplit,
    ConsensusTarget,
    EdgeNoise,
    EncodeFeatures,
    MultiHopTokens,
    SoftLabels,
)

learned = pytest.mark.parametrize(
    'transform, key',
    [
        (SoftLabels(0), 'y_soft'),
        (ConsensusTarget(0, 8), 'z_target'),
        (EncodeFeatures(0, 6), 'x_text'),
    ],
)


@learned
def test_nothing_cold_or_unlabelled_is_read(transform, key):
    data, state = small_graph(), torch.get_rng_state()
    changed, cold = data.clone(), data.cold_mask.nonzero()[:, 0]
    changed.x_text[cold], changed.y[~data.train_mask] = 1e6, 0
    changed.edge_index = torch.cat(
        [data.edge_index, torch.stack([cold, cold - 1])], dim=1
    )
    changed.edge_type = torch.cat([data.edge_type, torch.zeros_like(cold)])
    found, expected = transform(changed)[key], transform(data)[key]
    assert torch.equal(found[~data.cold_mask], expected[~data.cold_mask])
    assert key == 'x_text' or not found[cold].any()
    assert torch.equal(state, torch.get_rng_state())
    assert_same_graph(data, small_graph())


@learned
def test_a_split_must_come_first(transform, key):
    with pytest.raises(
        ValueError, match=f"before '{type(transform).__name__}'"
    ):
        T.Compose([transform, ColdStartSplit()])(whole_graph())
    data = MultiHopTokens()(whole_graph())
    data.cold_mask = small_graph().cold_mask
    with pytest.raises(ValueError, match='already leaked'):
        transform(data)


@learned
@pytest.mark.parametrize('form', FORMS[1:])
def test_every_form_of_graph(transform, key, form):
    data = ColdStartSplit(num_labeled=0.3, seed=0)(whole_graph(num_views=1))
    del data.edge_type
    found = Graph(transform(in_form(data, form))).store[key]
    torch.testing.assert_close(found, transform(data)[key], atol=2e-3, rtol=0)


def test_soft_labels_keep_the_truth_and_use_the_graph():
    data = small_graph(1500, signal=1.0)
    data.y, data.class_names = torch.tensor([0, 1, 4])[data.y], None
    soft, unknown = (
        SoftLabels(0)(data).y_soft,
        ~data.train_mask & ~data.cold_mask,
    )
    assert torch.equal(
        soft[data.train_mask], F.one_hot(data.y[data.train_mask]).float()
    )
    torch.testing.assert_close(
        soft[unknown].sum(1), torch.ones(int(unknown.sum()))
    )
    assert (
        not soft[:, 2:4].any()
        and (soft.argmax(1) == data.y)[unknown].float().mean() > 0.95
    )


def test_a_random_view_gets_no_weight():
    data = EdgeNoise(1.0, 0)(small_graph(2000, signal=1.5))
    alone = data.edge_subgraph(torch.zeros(0).long())
    soft, plain = (SoftLabels(0)(d).y_soft for d in (data, alone))
    assert (soft - plain).abs().mean() < 0.03


def test_the_consensus_finds_the_classes():
    data = small_graph(1000, modalities={'x': 40}, distractors=4)
    target, warm = ConsensusTarget(0)(data).z_target, ~data.cold_mask
    torch.testing.assert_close(target[warm].norm(dim=1), torch.ones(700))
    assert (
        clustering_scores(target, data.y, warm)['nmi']
        > 0.7
        > 3 * clustering_scores(data.x, data.y)['nmi']
    )


def test_one_line_lets_an_mlp_beat_logistic_regression_on_cora(real_data):
    gains = []
    for seed in range(3):
        data = T.Compose(
            [ColdStartSplit(num_labeled=0.2, seed=seed), SoftLabels(seed)]
        )(Planetoid(real_data, 'Cora')[0])
        model = MLP([1433, 64, 7], norm=None, dropout=0.5)
        optimizer = torch.optim.Adam(
            model.parameters(), 0.01, weight_decay=5e-4
        )
        for _ in range(100):
            optimizer.zero_grad()
            F.cross_entropy(model(data.x), data.y_soft).backward()
            optimizer.step()
        x, y = data.x[data.cold_mask], data.y[data.cold_mask]
        plain = LogisticRegression().fit(
            data.x[data.train_mask], data.y[data.train_mask]
        )
        gains.append(
            float((model.eval()(x).argmax(1) == y).float().mean())
            - plain.score(x, y)
        )
    assert sum(gains) / 3 > 0.05

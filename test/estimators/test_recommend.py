"""The link predictor on a log of interactions."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Data

from helpers import interactions, log_graph, quick
from torch_geometric_cold import ColdStartLinkPredictor, LinkRecipe
from torch_geometric_cold.estimators.link_predictor.log import Log
from torch_geometric_cold.estimators.link_predictor.replay import (
    choose_half_life,
    cut_episodes,
    fold_episodes,
)
from torch_geometric_cold.evaluation import link_report
from torch_geometric_cold.transforms import ColdStartSplit

USERS, FILMS, LOG = interactions()
SAW = 'user', 'saw', 'film'
NEW = USERS[300:].set_index('id')
PAST = LOG[LOG.user < 300]
LATER = LOG[LOG.user >= 300].groupby('user').film.agg(list)


def fit(data, node_type='user', steps=100):
    recipe = LinkRecipe(channels=(16, 8), ranker_steps=steps, shortlist=60)
    options = {'recipe': recipe, 'epochs': 10, 'node_type': node_type}
    return ColdStartLinkPredictor(0, 'cpu', **options).fit(data)


@pytest.fixture(scope='module')
def model():
    return fit(log_graph(USERS[:300], FILMS, PAST))


def precision(model, known):
    """Of five films, for the links that follow a new user's first."""
    found = model.predict_frame(NEW.assign(film=LATER.str[:known]), 5)
    pairs = zip(found.index, found.id, strict=True)
    return np.mean([film in LATER[user][6:] for user, film in pairs])


def test_known_links_help_and_are_left_out(model):
    none, two, six = (precision(model, known) for known in (0, 2, 6))
    assert 1.3 * none < two < six
    found = model.predict_frame(NEW.assign(film=LATER.str[:3]), len(FILMS))
    assert len(found) == len(NEW) * (len(FILMS) - 3)
    assert set(found.id[300]) == set(FILMS.id) - set(LATER[300][:3])


def test_recent_links_weigh_more(model):
    timeless = fit(log_graph(USERS[:300], FILMS, PAST, time=None))
    assert precision(model, 0) > 1.5 * precision(timeless, 0)


def test_a_row_does_not_depend_on_the_others_nor_on_repeats(model):
    rows = NEW[:3].assign(film=[[], ['f70', 'f74'], ['f71']])
    together = model.predict(rows)
    for i in range(3):
        alone = rows[i : i + 1].assign(film=[2 * rows.film.iloc[i]])
        torch.testing.assert_close(
            model.predict(alone), tuple(x[i : i + 1] for x in together)
        )


def test_a_fitted_user_is_not_its_own_look_alike(model):
    own = PAST[PAST.user == 299].film.tolist()
    rows = USERS[299:300].assign(film=[own])
    network, view = model.network_, '__'.join(SAW)
    nodes = model._read(rows)
    history = network.history(view)
    before = network.search(
        network.encode(nodes.modalities, slice(0, 1)), history
    )
    known = model._known_links(nodes, view, False)[view]
    spaces = network.with_links(before, history, known).spaces
    assert len(spaces) == 3
    assert all(299 not in x.nodes[x.similarity > 0] for x in spaces.values())


def test_candidates_restrict_the_ranking_and_keep_their_scores(model):
    rows = NEW[:4].assign(film=LATER.str[:2])
    everything = model.predict_frame(rows, 60).reset_index()
    stock = FILMS.id[50:90:3]
    found = model.predict_frame(rows, 50, candidates=stock)
    assert set(found.id) == set(stock)
    both = found.reset_index().merge(everything, on=['query', 'id'])
    assert len(both) > 20
    np.testing.assert_allclose(both.score_x, both.score_y, atol=1e-6)

    expected = model.predict(rows, 5, candidates=stock)
    mask = torch.tensor(FILMS.id.isin(stock).to_numpy())
    for given in (set(stock), stock.to_numpy(), mask, mask.nonzero()[:, 0]):
        torch.testing.assert_close(
            model.predict(rows, 5, candidates=given), expected
        )
    assert model.predict(rows, candidates='f3')[0].tolist() == [[3]] * 4


def test_candidates_that_cannot_be_ranked_are_named(model):
    with pytest.warns(UserWarning, match=r"1 'candidates'.*\['gone'\]"):
        found = model.predict_frame(NEW[:1], candidates=['gone', 'f3'])
    assert found.id.tolist() == ['f3']
    for given, message in (
        ([], 'knows none'),
        ([3, 4], 'knows none'),
        (torch.tensor([0.5]), 'integer positions'),
        (torch.ones(2, 2).long(), 'one list'),
        (torch.ones(7).bool(), 'mask of 7'),
    ):
        with pytest.raises(ValueError, match=message):
            model.predict(NEW, candidates=given)


@pytest.mark.parametrize('time', ['time', None])
def test_films_without_links_are_ranked_by_their_features(time):
    model = fit(log_graph(USERS[:300], FILMS, PAST, time=time))
    unseen = FILMS[~FILMS.id.isin(PAST.film)].set_index('id')
    assert len(unseen) > 15
    rows = NEW.assign(film=LATER.str[:6])
    best = model.predict_frame(rows, 1, candidates=unseen.index).id
    assert (unseen.genre[best].to_numpy() == NEW.taste).mean() > 0.8


def test_scores_say_which_new_film_a_user_should_see():
    users, films, log = interactions(drift=False)
    films, new = films[:90], films[90:].set_index('id')
    data = log_graph(users, films, log[log.film.isin(films.id)], 'taste', None)
    found = fit(data, 'film').predict_frame(new, 60, candidates=range(60))
    pairs = zip(found.id, found.index, strict=True)
    true = set(zip(log.user, log.film, strict=True))
    found['linked'] = [pair in true for pair in pairs]
    assert roc_auc_score(found.linked, found.score) > 0.75
    assert found.score.mean() == pytest.approx(found.linked.mean(), rel=0.4)
    best = found.reset_index().sort_values('score').groupby('id').last()
    genres = new.genre[best['query']].to_numpy()
    assert (genres == users.taste[:60]).mean() > 0.8


@pytest.mark.parametrize('spread', [1, 0])
def test_a_log_of_repeat_purchases_gives_chances(spread):
    users, films, log = interactions(drift=False)
    past = log[log.user < 300]
    weeks = [past.assign(time=spread * past.time + 40 * i) for i in range(4)]
    model = fit(log_graph(users[:300], films, pd.concat(weeks)))
    found = model.predict_frame(users[300:].set_index('id'))
    true = set(zip(log.user, log.film, strict=True))
    hits = [pair in true for pair in zip(found.index, found.id, strict=True)]
    assert found.score.mean() == pytest.approx(np.mean(hits), abs=0.1)


def test_weights_units_and_cold_nodes_change_nothing():
    def answers(log, **options):
        data = log_graph(USERS, FILMS, log, **options)
        data['user'].cold_mask = torch.arange(len(USERS)) >= 300
        return fit(data, steps=5).predict(NEW.assign(film=LATER.str[:2]))

    stars = np.arange(len(LOG)) % 5 + 1
    other = LOG.assign(stars=stars, time=(1000 * LOG.time) ** 3)
    other = pd.concat([other, other[:50].assign(film='f99', stars=0)])
    torch.testing.assert_close(
        answers(other, weight='stars'), answers(PAST), atol=0, rtol=0
    )


def test_a_saved_model_keeps_times_and_features(model, tmp_path):
    model.save(tmp_path / 'model.pt')
    rows = NEW.assign(film=LATER.str[:2])
    again = ColdStartLinkPredictor.load(tmp_path / 'model.pt', 'cpu')
    torch.testing.assert_close(again.predict(rows), model.predict(rows))


def test_the_half_life_follows_the_drift():
    time = torch.arange(8000)
    noise = torch.randint(20, (8000,))
    assert choose_half_life(noise + time // 100, time) <= 250
    assert choose_half_life(torch.randint(500, (8000,)), time) >= 4000


@pytest.mark.parametrize('far', ['film', None])
@pytest.mark.parametrize('has_times', [True, False])
def test_no_example_can_see_the_links_that_it_is_to_find(has_times, far):
    source, target = torch.randint(30, (2, 400))
    time = torch.randint(50, (400,)) if has_times else None
    log, asked = Log(source, target, (30, 30), time, far), 0
    held = torch.arange(12)
    episodes = (
        cut_episodes(log, held, 100) if has_times else fold_episodes(log, held)
    )
    for episode in episodes:
        known, past, later = (
            x.to_dense() > 0 for x in episode.draw(4, torch.default_generator)
        )
        seen = episode.past.matrix().with_value
        seen = seen(torch.ones(len(episode.past.matrix().col))).to_dense() > 0
        assert not (later & (seen[episode.nodes] | past)).any()
        assert (known <= past).all() and known.sum(1).max() in (1, 2, 3, 4)
        assert not has_times or episode.past.time.max() < episode.cut
        asked += int(later.sum())
    assert asked > 50


def test_the_report_gives_its_rules_nothing_from_after_the_cut():
    whole = log_graph(USERS, FILMS, LOG)
    data = ColdStartSplit(seed=0, time_attr='time', node_type='user')(whole)
    model = fit(data, steps=20)
    scores = link_report(model, data, whole, 10).scores
    recall = {name: score['recall'] for name, score in scores.items()}
    assert recall['recent popularity'] > 2 * recall['highest degree']

    cold = data['user'].cold_mask.nonzero()[:, 0]
    later = LOG[LOG.user.isin(cold.tolist())]
    later = later.assign(user=later.user % 100, time=99)  # By warm users.
    changed = log_graph(USERS, FILMS, pd.concat([LOG, later]))
    assert link_report(model, data, changed, 10).scores == scores


def test_times_count_in_a_direct_view_of_a_flat_graph():
    """Every node cites one of five hubs, which change as time goes by."""
    source = torch.arange(100, 600).repeat(3)
    target = (source - 100) // 63 * 5 + torch.randint(5, (1500,))
    edges = torch.stack([source, target])
    data = Data(x=torch.randn(600, 4), edge_index=edges, time=source)
    found = fit(data, None).predict(torch.randn(20, 4), 5)[0]
    assert ((found >= 35) & (found < 40)).float().mean() > 0.8


@pytest.mark.parametrize('count', [1, 2, 9])
def test_a_tiny_log_of_users_without_features(count):
    data = log_graph(USERS[:9], FILMS[:0], PAST[PAST.user < 9][:count], None)
    model = quick(ColdStartLinkPredictor, node_type='user').fit(data)
    found = model.predict_frame(pd.DataFrame({'film': [None]}), 1)
    assert found.id.isin(PAST.film).all() and 0 < found.score.iloc[0] < 1

import json

import pandas as pd
import pytest

from helpers import interactions
from torch_geometric_cold import ColdStartLinkPredictor, LinkRecipe
from torch_geometric_cold.__main__ import main

USERS, FILMS, LOG = interactions()


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = LinkRecipe(channels=(16, 8), epochs=5, ranker_steps=30)
    monkeypatch.setitem(ColdStartLinkPredictor._recipes, 'default', recipe)
    log = LOG[LOG.user < 300]
    day = pd.Timestamp('2026-01-01') + pd.to_timedelta(log.time * 9, 'D')
    log.assign(time=day.dt.strftime('%d/%m/%Y')).to_csv('log.csv', index=False)
    USERS[:300].to_csv('users.csv', index=False)
    FILMS.rename(columns={'id': 'film'}).to_csv('films.csv', index=False)


def run(command):
    main(command.split())


def test_users_items_and_interactions(tmp_path, capsys):
    run(
        'recommend log.csv --user user --item film --time time --out out '
        '--users users.csv --user-features job --kinds job=category '
        '--items films.csv --item-features genre --formats time=%d/%m/%Y'
    )
    found = json.loads((tmp_path / 'out' / 'scores.json').read_text())
    assert list(found) == ['users', 'items']
    ndcg = {name: x['ndcg'] for name, x in found['users']['scores'].items()}
    assert ndcg['model'] > ndcg['recent popularity'] > ndcg['highest degree']

    USERS[300:303].to_csv('new.csv', index=False)
    clicks = {'film': ['f60', 'f61', 'f60'], 'user': ['302', '300', '300.0']}
    pd.DataFrame(clicks).to_csv('clicks.csv', index=False)
    pd.DataFrame({'film': ['f60', 'f61', 'f62']}).to_csv('stock.csv')
    run(
        'predict out/users.pt new.csv --out found.csv '
        '--interactions clicks.csv --candidates stock.csv'
    )
    assert 'interactions for 2 of 3 rows' in capsys.readouterr().out
    found = pd.read_csv('found.csv').groupby('query').id.agg(sorted)
    assert found.to_dict() == {
        300: ['f62'],
        301: ['f60', 'f61', 'f62'],
        302: ['f61', 'f62'],
    }
    run('predict out/items.pt films.csv --out found.csv -k 2')
    assert pd.read_csv('found.csv').film.tolist() == [*FILMS.id.repeat(2)]


def test_a_log_alone(tmp_path):
    run('recommend log.csv --user user --item film --out out')
    assert not (tmp_path / 'out' / 'items.pt').exists()
    (tmp_path / 'new.csv').write_text("user,film\n7,\"['f1', 'f5']\"\n")
    run('predict out/users.pt new.csv --out found.csv -k 3')
    genres = FILMS.set_index('id').genre[pd.read_csv('found.csv').id]
    assert genres.tolist() == ['X'] * 3 and not {'f1', 'f5'} & {*genres.index}


def test_a_log_without_new_users_is_fitted_but_not_scored(tmp_path, capsys):
    LOG.assign(time=LOG.index % 3).to_csv('log.csv', index=False)
    run('recommend log.csv --user user --item film --time time --out out')
    assert 'too few nodes are new' in capsys.readouterr().out
    assert (tmp_path / 'out' / 'users.pt').exists()


@pytest.mark.parametrize(
    'arguments, message',
    [
        ('--item movie', "no column 'movie'"),
        ('--item film --items users.csv', "the table 'film' lacks"),
        ('--item film --kinds colour=text', 'colour'),
        ('--item film --items out/scores.json --out out', 'overwrite'),
    ],
)
def test_errors_name_their_cause(arguments, message):
    with pytest.raises(SystemExit, match=message):
        run(f'recommend log.csv --user user {arguments}')

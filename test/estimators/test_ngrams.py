"""Character n-grams of short text, which a fit chooses out of fold."""

import string

import numpy as np
import pandas as pd
import pytest
import torch

from helpers import output, quick
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.data import from_table
from torch_geometric_cold.evaluation import cold_start_report
from torch_geometric_cold.transforms import ColdStartSplit


def towns(count, seed=0):
    """No word comes twice, but a name's ending tells the country."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=count)
    letters = rng.choice(list(string.ascii_lowercase), (2, count, 6))
    stems, mottos = (list(map(''.join, part)) for part in letters)
    endings = np.array(['burg', 'ville', 'grad'])[y]
    return pd.DataFrame(
        {
            'name': np.char.add(stems, endings),
            'motto': mottos,
            'size': rng.normal(size=count),
            'y': y,
        }
    )


def graph(table, features=('name', 'motto', 'size'), **options):
    options = {'kinds': {'name': 'text', 'motto': 'text'}} | options
    return from_table(table, features, label='y', **options)


@pytest.mark.parametrize('named', [False, True])
def test_only_those_that_teach_are_read(named, device, tmp_path):
    columns = ['name', 'motto', 'size']
    features = {'facts': columns} if named else columns
    model = quick(ColdStartClassifier, device=device)
    model.fit(graph(towns(900), features)).save(tmp_path / 'model.pt')
    model, new = model.load(tmp_path / 'model.pt', device), towns(200, seed=1)
    assert list(model.reach_.ngrams.values()) == [['name']]
    assert model.score(new, new.y) > 0.95
    expected, data = output(model, new), graph(new, features)
    for options in ({}, {'use_edges': True}):
        torch.testing.assert_close(output(model, data, **options), expected)


def test_a_graph_must_have_those_that_the_model_reads():
    model = quick(ColdStartClassifier).fit(graph(towns(300)))
    long = towns(40, seed=1)
    long['name'] += ' a b c d e f g h'
    with pytest.raises(ValueError, match="n-grams of 'name'.*column_kinds_"):
        model.predict(graph(long))
    data = graph(long, kinds=model.column_kinds_)
    torch.testing.assert_close(output(model, data), output(model, long))


def test_a_warm_start_and_a_checkpoint_keep_the_choice(tmp_path):
    model = quick(ColdStartClassifier, warm_start=True).fit(graph(towns(300)))
    chosen, new, path = model.reach_.ngrams, towns(200, 2), tmp_path / 'fit.pt'
    later = graph(towns(300, seed=1))
    with pytest.raises(ZeroDivisionError):
        model.fit(later, checkpoint=path, callback=lambda _: 1 / 0)
    assert model.fit(later, checkpoint=path).reach_.ngrams == chosen
    assert model.score(new, new.y) > 0.95


def test_one_long_cell_or_an_empty_column_does_not_switch_them_off():
    table = towns(300).assign(motto=None)
    table.loc[0, 'name'] = 'word ' * 3000
    data = graph(table, {'facts': ['name', 'motto', 'size']})
    model = quick(ColdStartClassifier).fit(data)
    assert model.reach_.ngrams == {'x_facts': ['name']}


def test_a_checkpoint_of_other_ngrams_is_refused(tmp_path):
    def marked(marks):
        table = towns(300)
        pairs = zip(table.y, table.motto, strict=True)
        table['name'] = [f'ab{marks[y]} {word} c d e' for y, word in pairs]
        return graph(table)

    model, path = quick(ColdStartClassifier), tmp_path / 'fit.pt'
    with pytest.raises(ZeroDivisionError):
        model.fit(marked('!?#'), checkpoint=path, callback=lambda _: 1 / 0)
    with pytest.raises(ValueError, match='data'):
        model.fit(marked('?#!'), checkpoint=path)


def test_a_hidden_text_hides_its_ngrams():
    model = quick(ColdStartClassifier).fit(graph(towns(300)))
    new = towns(20, seed=1)
    hidden = graph(new, missing={'text': np.ones(20, bool)})
    empty = new.assign(name=None, motto=None)
    torch.testing.assert_close(output(model, hidden), output(model, empty))


def test_the_embedder_reads_none():
    table = towns(100)
    data, plain = graph(table), graph(table)
    del plain['item'].ngrams_name, plain['item'].ngrams_motto
    found = (quick(ColdStartEmbedder).fit_transform(x) for x in (data, plain))
    torch.testing.assert_close(*found)


def test_the_reports_baseline_gets_them_too():
    data = ColdStartSplit(seed=0)(graph(towns(500)))
    report = cold_start_report(quick(ColdStartClassifier).fit(data), data)
    assert report.to_dict()['groups']['all']['features_only'] > 0.9

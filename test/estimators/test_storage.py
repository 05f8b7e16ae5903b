import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.serialization import config
from torch_geometric.data import Data

from helpers import (
    ESTIMATORS,
    ROOT,
    RunsCode,
    output,
    python,
    quick,
    small_graph,
)
from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
    ColdStartRegressor,
)
from torch_geometric_cold.data import from_table, load_graph, save_graph


def test_a_new_process_gets_the_same_model(kind, fitted, tmp_path):
    fitted.save(tmp_path / 'model.pt')
    assert (
        torch.load(tmp_path / 'model.pt', weights_only=True)['format_version']
        == 3
    )
    save_graph(small_graph(), tmp_path / 'graph.pt')
    python(
        '-c',
        f"""
import torch, torch_geometric_cold as cold
model = cold.{kind.__name__}.load('model.pt', 'cpu')
predict = getattr(model, 'predict_proba', None) or model.transform
out = predict(cold.data.load_graph('graph.pt'), use_edges=True)
torch.save([out, list(model.network_.widths),
            getattr(model, 'class_names_', None), model.history_], 'out.pt')
""",
        cwd=tmp_path,
    )
    out, *rest = torch.load(tmp_path / 'out.pt')
    torch.testing.assert_close(
        out, output(fitted, small_graph(), use_edges=True)
    )
    assert rest == [
        ['x_image', 'x_text'],
        getattr(fitted, 'class_names_', None),
        fitted.history_,
    ]


def test_files_of_format_1_still_open(kind):
    folder = ROOT / 'test' / 'estimators' / 'format_1'
    model = kind.load(folder / f'{kind.__name__}.pt')
    nodes = {'x_dense': [[1.0, -2.0, 0.5]], 'x_bag': torch.eye(1, 300)}
    expected = json.loads((folder / 'outputs.json').read_text())[kind.__name__]
    assert output(model, nodes)[0].tolist() == pytest.approx(expected, abs=1e-5)


def fixture_graph():
    """Directed and weighted, with an absent row."""
    return Data(
        x_dense=torch.arange(12.0).view(4, 3).sin() * 9,
        x_dense_missing=torch.tensor([False, False, False, True]),
        x_bag=(torch.arange(1200).view(4, 300) % 7 == 0)
        * torch.arange(1.0, 5)[:, None],
        edge_index=torch.tensor([[0, 1, 2, 3, 0], [1, 2, 1, 1, 2]]).repeat(
            1, 2
        ),
        edge_type=torch.arange(2).repeat_interleave(5),
        edge_weight=torch.arange(1.0, 11),
    )


def test_format_1_is_migrated_whole(kind, tmp_path):
    folder = ROOT / 'test' / 'estimators' / 'format_1'
    expected = json.loads((folder / 'outputs_with_edges.json').read_text())[
        kind.__name__
    ]
    kind.load(folder / f'{kind.__name__}.pt').save(tmp_path / 'model.pt')
    model = kind.load(tmp_path / 'model.pt')
    torch.testing.assert_close(
        output(model, fixture_graph(), use_edges=True).cpu(),
        torch.tensor(expected),
    )
    data = small_graph(modalities={'x_bag': 300, 'x_dense': 3})
    data.x_bag = (data.x_bag > 1.3).float()
    assert (
        output(model.set_params(warm_start=True).fit(data), data)
        .isfinite()
        .all()
    )


@pytest.mark.parametrize('version', [2, 3])
@pytest.mark.parametrize('estimator', ESTIMATORS)
def test_files_of_later_formats_still_open(estimator, version):
    folder = ROOT / 'test' / 'estimators' / f'format_{version}'
    stored = json.loads((folder / 'outputs.json').read_text())
    model = estimator.load(folder / f'{estimator.__name__}.pt', 'cpu')
    found = output(model, pd.DataFrame(stored['rows']))
    torch.testing.assert_close(
        found, torch.tensor(stored[estimator.__name__]), atol=1e-4, rtol=1e-4
    )


def test_a_file_with_paths_to_other_tables_still_opens():
    folder = ROOT / 'test' / 'estimators' / 'format_3'
    stored = json.loads((folder / 'outputs.json').read_text())['linked']
    model = ColdStartClassifier.load(folder / 'linked.pt', 'cpu')
    found = model.predict_proba(pd.DataFrame(stored['rows']))
    torch.testing.assert_close(
        found, torch.tensor(stored['found']), atol=1e-4, rtol=1e-4
    )


def test_a_recommender_with_times_and_far_features_still_opens():
    folder = ROOT / 'test' / 'estimators' / 'format_3'
    stored = json.loads((folder / 'outputs.json').read_text())['log']
    model = ColdStartLinkPredictor.load(folder / 'log.pt', 'cpu')
    found = output(model, pd.DataFrame(stored['rows']), k=48)[:, ::6]
    torch.testing.assert_close(
        found, torch.tensor(stored['found']), atol=1e-4, rtol=1e-3
    )


def awkward_rows():
    """What format 2 read in its own way. The fixture was fitted on these."""
    pick = np.arange(60)

    def cycle(*cells):
        return pd.Series([cells[i % len(cells)] for i in pick], dtype=object)

    times = pd.Timestamp('2024-03-30', tz='Europe/Berlin')
    return pd.DataFrame(
        {
            'at': times + pd.to_timedelta(7 * pick, 'h'),
            'grade': cycle('N/A', '007', '7.50', b'x', 'null'),
            'title': cycle('a long way home', 'null', 'C++'),
            'skills': cycle('C|C++', 'c#|n/a', '01|a b', None),
            'place': [[i / 7, i % 3 - 0.5] for i in pick],
            'note': None,
            'shop': cycle(
                '00042', '42', '00043', b'y', 'unknown', '7.0', '8|9'
            ),
            'team': cycle("['a']", "['b']", "['a', 'b']", None),
            'label': cycle(*'aabcbca'),
        }
    )


def test_format_2_reads_raw_rows_and_graphs_as_it_did(tmp_path):
    folder, rows = ROOT / 'test' / 'estimators' / 'format_2', awkward_rows()
    expected = torch.tensor(json.loads((folder / 'table.json').read_text()))
    ColdStartClassifier.load(folder / 'table.pt').save(tmp_path / 'model.pt')
    model = ColdStartClassifier.load(tmp_path / 'model.pt', 'cpu')
    graph = load_graph(folder / 'table_graph.pt')
    anew = from_table(
        rows,
        list(rows)[:6],
        label='label',
        relations=['shop', 'team'],
        kinds=model.column_kinds_,
    )
    for nodes in (rows, graph, anew):
        torch.testing.assert_close(
            output(model, nodes), expected, atol=1e-4, rtol=0
        )
    assert not torch.allclose(
        output(model, rows.assign(team=None)), expected, atol=1e-2
    )
    refitted = quick(ColdStartClassifier).fit(graph)
    torch.testing.assert_close(output(refitted, rows), output(refitted, graph))
    model.set_params(warm_start=True).fit(anew)


@pytest.mark.parametrize('alpha, shared', [(0.0, True), (5.0, False)])
def test_an_embedders_own_recipe_of_format_2_keeps_its_encoders(
    alpha, shared, tmp_path
):
    folder = ROOT / 'test' / 'estimators' / 'format_2'
    content = torch.load(folder / 'ColdStartEmbedder.pt')
    header = json.loads(content['header'])
    header['params']['recipe'] = {'alpha': alpha, 'beta': 0.0, 'guide': 1.0}
    torch.save(content | {'header': json.dumps(header)}, tmp_path / 'own.pt')
    recipe = ColdStartEmbedder.load(tmp_path / 'own.pt').recipe
    assert (recipe.shared_encoder, recipe.num_neighbors) == (shared, 0)


def test_numpy_settings_survive(kind, tmp_path):
    quick(kind, seed=np.int64(3), lr=np.float32(0.5), epochs=np.int32(1)).fit(
        small_graph()
    ).save(tmp_path / 'model')
    model = kind.load(tmp_path / 'model')
    assert (model.seed, model.lr, model.epochs) == (3, 0.5, 1)
    model.set_params(warm_start=True).fit(small_graph())


def test_bad_files(kind, fitted, tmp_path):
    path = tmp_path / 'model.pt'
    fitted.save(path)
    whole, content = path.read_bytes(), torch.load(path)
    other = {ColdStartEmbedder: ColdStartClassifier}.get(
        kind, ColdStartEmbedder
    )
    with pytest.raises(ValueError, match=f"holds a '{kind.__name__}'"):
        other.load(path)

    weight = max(content['state'].values(), key=torch.numel).numpy().tobytes()
    for damaged in (
        b'',
        whole[: len(whole) // 2],
        whole.replace(weight, weight[::-1]),
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match='truncated or damaged'):
            kind.load(path)
    for bad, message in (
        ({**content, 'format_version': 9}, 'format version 9'),
        ({**content, 'state': {}}, 'damaged'),
        ({**content, 'header': '{'}, 'damaged'),
        ([1], 'not a saved model'),
        (RunsCode(tmp_path / 'ran'), 'pickled'),
    ):
        torch.save(bad, path)
        with pytest.raises(ValueError, match=message):
            kind.load(path)
    assert not (tmp_path / 'ran').exists()


@pytest.mark.parametrize(
    'setting', [{'load.mmap': True}, {'save.compute_crc32': False}]
)
def test_torchs_own_settings_spoil_no_file(setting, kind, fitted, tmp_path):
    data, path = small_graph(), tmp_path / 'model.pt'
    with config.patch(setting):
        fitted.save(path)
        torch.save(data.to_dict(), tmp_path / 'graph.pt')
        found = output(
            kind.load(path, 'cpu'), load_graph(tmp_path / 'graph.pt')
        )
    assert torch.equal(found, output(fitted, data))
    assert zipfile.ZipFile(path).testzip() is None


def test_an_interrupted_save_keeps_the_old_file(fitted, tmp_path, monkeypatch):
    def interrupt(content, file):
        file.write(b'half')
        raise KeyboardInterrupt

    path = tmp_path / 'model.pt'
    path.write_text('old')
    monkeypatch.setattr(torch, 'save', interrupt)
    with pytest.raises(KeyboardInterrupt):
        fitted.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == 'old'


def test_format_3_keeps_a_log_link_a_trend_and_a_table_without_zero_rows():
    path = ROOT / 'test' / 'estimators' / 'format_3' / 'log_link.pt'
    rows = pd.DataFrame({'title': ['w1 w4', 'w0 w3 w9'], 'price': [4.0, 250.0]})
    found = ColdStartRegressor.load(path, 'cpu').predict(rows)
    assert found.tolist() == pytest.approx([24.7544, 5059.05], rel=1e-4)


def test_format_3_keeps_an_encoder_and_ngrams(real_data):
    """It downloads MiniLM, and so runs only where the real data does."""
    pytest.importorskip('sentence_transformers')
    path = ROOT / 'test' / 'estimators' / 'format_3' / 'encoder.pt'
    rows = pd.DataFrame(
        {'title': ['hounds and kittens', 'a rusty lorry', None]}
    )
    found = ColdStartClassifier.load(path, 'cpu').predict_proba(rows)
    assert found[:, 0].tolist() == pytest.approx(
        [0.9253, 0.4379, 0.505], abs=1e-3
    )

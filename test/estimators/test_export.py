import numpy as np
import pandas as pd
import pytest
import torch

from helpers import BOOK_FEATURES, books, output, python, quick, small_graph
from torch_geometric_cold import ColdStartClassifier, ColdStartRegressor
from torch_geometric_cold.data import from_table

onnxruntime = pytest.importorskip('onnxruntime')

SERVE = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession('model.onnx')
inputs = np.load('inputs.npz')
np.savez('outputs.npz', *(
    session.run(None, {name: value[:size] for name, value in inputs.items()})[0]
    for size in (1, 2, 300)))
assert 'torch' not in sys.modules
"""


def test_onnx_runtime_agrees_at_any_batch_size(kind, tmp_path):
    data = small_graph(modalities={'x_text': 300, 'x_image': 8})
    data.x_text = (data.x_text > 1.3).float()
    data.x_image[data.x_image_missing] = torch.nan
    data.x_image[::5, 0] = data.x_text[1::9] = torch.nan
    data.x_image[2::9] = 0
    model = quick(kind).fit(data)
    model.export_onnx(tmp_path / 'model.onnx')
    assert (
        b'torch_geometric_cold/' not in (tmp_path / 'model.onnx').read_bytes()
    )

    np.savez(
        tmp_path / 'inputs.npz',
        **{key: data[key].numpy() for key in data.keys() if key[0] == 'x'},
    )
    python('-c', SERVE, cwd=tmp_path)
    expected = output(model, data).numpy()
    for size, found in zip(
        (1, 2, 300), np.load(tmp_path / 'outputs.npz').values(), strict=True
    ):
        np.testing.assert_allclose(found, expected[:size], atol=1e-4)


@pytest.mark.parametrize(
    'estimator, column',
    [
        (ColdStartClassifier, {'label': 'tags'}),
        (ColdStartRegressor, {'target': 'rating'}),
    ],
)
def test_raw_rows_reach_onnx(estimator, column, tmp_path):
    table = books(200)
    model = quick(estimator).fit(
        from_table(table, BOOK_FEATURES, relations=['author'], **column)
    )
    model.export_onnx(tmp_path / 'model.onnx')
    rows = books(30, seed=1).assign(author=['nobody', None, 'author 1'] * 10)
    (found,) = onnxruntime.InferenceSession(tmp_path / 'model.onnx').run(
        None, model.onnx_inputs(rows)
    )
    np.testing.assert_allclose(
        found, output(model, rows).cpu(), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize('form', ['seconds', 'wide', 'dates', 'float32'])
def test_close_timestamps_keep_their_digits(form, tmp_path):
    seconds = np.random.default_rng(0).integers(300, size=400)
    table = books(400).assign(
        time=pd.to_datetime(1_700_000_000 + seconds, unit='s'),
        late=seconds > 150,
    )
    rows = features = 1_700_000_000 + seconds[:, None]
    if form == 'wide':
        rows = features = rows + np.arange(40)
    elif form == 'dates':
        rows, features = table, ['time', 'country']
    elif form == 'float32':
        rows = features = (rows + 1000 * seconds[:, None]).astype('f4')
    model = quick(ColdStartClassifier, epochs=20).fit(
        from_table(table, features, label='late')
    )
    model.export_onnx(tmp_path / 'model.onnx')
    inputs = model.onnx_inputs(rows)
    assert inputs['x'].dtype == ('f4' if form == 'float32' else 'f8')
    session = onnxruntime.InferenceSession(tmp_path / 'model.onnx')
    (found,) = session.run(None, inputs)
    np.testing.assert_allclose(found, output(model, rows).cpu(), atol=1e-4)
    assert (found.argmax(1) == table.late).mean() > 0.95

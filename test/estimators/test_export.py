import numpy as np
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

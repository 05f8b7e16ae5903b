import numpy as np
import pytest
import torch

from helpers import output, python, quick, small_graph

pytest.importorskip('onnxruntime')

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

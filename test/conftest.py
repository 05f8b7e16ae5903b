import os
import shutil
from pathlib import Path

import pytest
import torch

from helpers import quick, small_graph
from standin_gpu import standin_gpu
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder


@pytest.fixture(scope='session', autouse=True)
def own_cache(tmp_path_factory):
    """Keeps embeddings out of the user's cache."""
    os.environ['HF_ASSETS_CACHE'] = str(tmp_path_factory.mktemp('assets'))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=['cpu', pytest.param('cuda', marks=pytest.mark.cuda)])
def device(request):
    """The CPU, and a GPU: a real one, or else the stand-in."""
    if request.param == 'cpu' or torch.cuda.is_available():
        yield torch.device(request.param)
    elif 'compile' in request.node.name:
        pytest.skip('the compiler needs a real GPU')
    else:
        with standin_gpu():
            yield torch.device('cuda')


@pytest.fixture(scope='session')
def real_data(tmp_path_factory):
    """A scratch copy of the folder of real datasets."""
    if 'COLD_DATA' not in os.environ:
        pytest.skip('needs COLD_DATA')
    root = tmp_path_factory.mktemp('data')
    for path in Path(os.environ['COLD_DATA']).glob('*/**/*.*'):
        copy = root / path.relative_to(os.environ['COLD_DATA'])
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return root


@pytest.fixture(
    scope='session', params=[ColdStartEmbedder, ColdStartClassifier]
)
def kind(request):
    return request.param


@pytest.fixture(scope='session')
def fitted(kind):
    return quick(kind, device='cpu').fit(small_graph())

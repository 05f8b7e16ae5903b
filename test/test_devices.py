"""Every estimator and transform on a GPU, wherever the graph's parts are."""

from unittest import mock

import pytest
import torch

from helpers import (
    ESTIMATORS,
    interactions,
    log_graph,
    output,
    quick,
    shop,
    shop_graph,
    small_graph,
)
from standin_gpu import standin_gpu
from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
    ColdStartRegressor,
)
from torch_geometric_cold import transforms as T
from torch_geometric_cold.training import loop
from torch_geometric_cold.training.runtime import Runtime, pick_device
from torch_geometric_cold.utils import require_memory

pytestmark = pytest.mark.cuda
PLACES = {
    'host': [],
    'device': None,
    'features': ['x_text', 'x_image'],
    'mixed': ['x_text', 'edge_index', 'y', 'val_mask', 'x_image_missing'],
}
on_gpu = pytest.mark.parametrize('device', ['cuda'], indirect=True)


def placed(place, sparse, **options):
    data = small_graph(150, modalities={'x_text': 150, 'x_image': 8}, **options)
    if sparse:
        data.x_text = (data.x_text > 1.3).float().to_sparse()
    return data if place == 'host' else data.to('cuda', *PLACES[place] or [])


def results(model, data):
    edges = (
        {} if isinstance(model, ColdStartLinkPredictor) else {'use_edges': True}
    )
    return output(model, data, index=torch.arange(0, 150, 7), **edges)


@on_gpu
@pytest.mark.parametrize('sparse', [False, True])
@pytest.mark.parametrize('place', PLACES)
@pytest.mark.parametrize('estimator', ESTIMATORS)
def test_estimators(estimator, place, sparse, device, tmp_path):
    data = placed(place, sparse)
    model = quick(estimator, epochs=2, device='cuda').fit(data)
    out = results(model, data)
    assert model.network_.device.type == 'cuda'
    assert out.device.type == ('cpu' if place == 'host' else 'cuda')
    model.save(tmp_path / 'model.pt')
    expected = results(
        estimator.load(tmp_path / 'model.pt', 'cpu'), placed('host', sparse)
    )
    torch.testing.assert_close(out.cpu(), expected, atol=2e-3, rtol=0)


@on_gpu
@pytest.mark.parametrize('place', ['host', 'device'])
def test_paper_recipes_and_warm_starts(kind, place, device):
    data, later = placed(place, True), placed('host', True)
    later.x_text = (
        later.x_text.to_dense() * (torch.arange(150) > 9)
    ).to_sparse()
    later = later.update({'x_image': 2 * later.x_image}).to(data.y.device)
    for recipe in ('paper', 'default'):
        model = quick(
            kind, recipe=recipe, epochs=1, warm_start=True, device='cuda'
        )
        assert results(model.fit(data).fit(later), data).isfinite().all()
        assert 'rehearsal' in model.history_[0]


@on_gpu
@pytest.mark.parametrize('estimator', ESTIMATORS)
def test_a_fit_resumes_though_sums_round_anew(
    estimator, device, tmp_path, monkeypatch
):
    data, path = placed('host', True), tmp_path / 'fit.pt'
    data.edge_weight = data.edge_index.sum(0) % 3 + 1.0
    data, model = data.to('cuda'), quick(estimator, device='cuda')
    with pytest.raises(ZeroDivisionError):
        model.fit(data, checkpoint=path, callback=lambda _: 1 / 0)
    rsqrt = torch.Tensor.rsqrt  # Of the degrees, which CUDA sums in any order.
    monkeypatch.setattr(torch.Tensor, 'rsqrt', lambda x: rsqrt(x) * 1.000001)
    assert len(model.fit(data, checkpoint=path).history_) == 4


@on_gpu
@pytest.mark.parametrize('sparse', [False, True])
@pytest.mark.parametrize('place', list(PLACES)[1:])
@pytest.mark.parametrize(
    'transform, key',
    [
        (T.ColdStartSplit(seed=1), 'edge_index'),
        (T.HideModalities(1), 'x_text_missing'),
        (T.EdgeNoise(0.5, 0), 'edge_index'),
        (T.HighOrderProximity(), 'edge_weight'),
        (T.MultiHopTokens(), 'x_text_hops'),
        (T.EncodeFeatures(0), 'x_text'),
        (T.SoftLabels(0, smoothing=0.5), 'y_soft'),
        (T.ConsensusTarget(0), 'z_target'),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_transforms(transform, key, place, sparse, device):
    data = placed(place, sparse)
    out, expected = transform(data)[key], transform(placed('host', sparse))[key]
    assert out.shape == expected.shape and out.to_dense().isfinite().all()
    assert out.is_cuda or place != 'device'
    if key not in ('y_soft', 'z_target'):  # Which rest on the device's draws.
        torch.testing.assert_close(out.to_dense().cpu(), expected.to_dense())


@on_gpu
@pytest.mark.parametrize('place', ['cpu', 'cuda'])
@pytest.mark.parametrize('estimator', ESTIMATORS)
def test_other_node_types_and_known_links(device, estimator, place):
    orders, customers = shop(200)
    numeric = {'label': None, 'target': 'value'}
    options = numeric if estimator is ColdStartRegressor else {}
    data = shop_graph(orders, customers, **options).to(place)
    model = quick(estimator, device='cuda').fit(data)
    view = {'view': 'customer'} if estimator is ColdStartLinkPredictor else {}
    linked = output(model, data, use_edges=True, **view)
    assert linked.device.type == place
    assert not torch.equal(linked, output(model, data, **view))
    assert output(model, orders, **view).shape == linked.shape


@on_gpu
@pytest.mark.parametrize('place', ['cpu', 'cuda'])
def test_a_log_of_interactions(device, place, tmp_path):
    users, films, log = interactions()
    whole = log_graph(users, films, log).to(place)
    data = T.ColdStartSplit(seed=0, time_attr='time', node_type='user')(whole)
    model = quick(ColdStartLinkPredictor, device='cuda', node_type='user')
    model.fit(data).save(tmp_path / 'model.pt')
    rows = users[:2].assign(film=[['f20', 'f24'], []])
    found, expected = (
        one.predict_frame(rows, candidates=films.id[:50]).score
        for one in (model, model.load(tmp_path / 'model.pt', 'cpu'))
    )
    assert found.tolist() == pytest.approx(expected.tolist(), abs=2e-3)


@on_gpu
def test_tokens_on_disk_from_a_graph_on_the_gpu(device, tmp_path):
    found = T.MultiHopTokens(mmap_dir=tmp_path)(
        placed('device', False, num_views=1)
    )
    expected = T.MultiHopTokens()(placed('host', False, num_views=1))
    torch.testing.assert_close(found.x_text_hops, expected.x_text_hops)


without_gpu = pytest.mark.skipif(
    torch.cuda.is_available(), reason='tests on the stand-in'
)


@without_gpu
@pytest.mark.parametrize('sparse', [False, True])
@pytest.mark.parametrize('place', ['host', 'device'])
@pytest.mark.parametrize(
    'estimator, recipe',
    [
        *((estimator, 'default') for estimator in ESTIMATORS),
        (ColdStartClassifier, 'paper'),
        (ColdStartEmbedder, 'paper'),
    ],
)
def test_the_host_waits_at_most_twice_in_a_step(
    estimator, recipe, place, sparse, monkeypatch
):
    marks, batch = [], loop.Batch
    with standin_gpu() as gpu:
        monkeypatch.setattr(
            loop,
            'Batch',
            lambda *args: marks.append(len(gpu.waits)) or batch(*args),
        )
        step = loop.Optimizer.step
        waits = []

        def finish(*args):
            step(*args)
            waits.append(gpu.waits[marks.pop() :])

        monkeypatch.setattr(loop.Optimizer, 'step', finish)
        # It groups tensors by device in C++, which sees through the stand-in.
        monkeypatch.setattr(
            'torch_geometric_cold.training.optimizer.clip_grad_norm_',
            lambda *_: None,
        )
        quick(estimator, recipe=recipe, epochs=4, device='cuda').fit(
            placed(place, sparse)
        )
    assert len(waits) >= 4 and max(map(len, waits)) <= 2, max(waits, key=len)


@without_gpu
def test_the_standin_refuses_what_cuda_does():
    with standin_gpu() as gpu:
        x = torch.ones(3, device='cuda')
        for fault in (
            lambda: x + torch.ones(3),
            lambda: x[1:].numpy(),
            lambda: torch.ones(3)[x.long()],
            lambda: torch.rand(3, device='cuda', generator=torch.Generator()),
        ):
            with pytest.raises((RuntimeError, TypeError)):
                fault()
        assert float(x.sum()) == 3 and gpu.waits == ['__float__']
        with torch.autocast('cuda', torch.bfloat16):
            assert (x @ x).dtype == torch.bfloat16


@without_gpu
def test_device_allocations_are_checked_against_the_device():
    with standin_gpu(free_memory=2**20):
        require_memory(2**25, 'Tokens', '')
        with pytest.raises(MemoryError, match='Tokens would take'):
            require_memory(2**25, 'Tokens', '', torch.device('cuda'))


@without_gpu
def test_a_chosen_gpu_comes_before_the_rank(monkeypatch):
    monkeypatch.setenv('LOCAL_RANK', '1')
    with standin_gpu():
        torch.cuda.device_count.return_value = 2
        assert pick_device(None).index == 0
        torch.cuda.memory_allocated.return_value = 512  # On the rank's GPU.
        assert pick_device(None).index == 1


@without_gpu
def test_a_rank_keeps_its_gpu_after_loading_a_model(monkeypatch):
    def choose(index):
        torch.cuda.current_device.return_value = index

    monkeypatch.setenv('LOCAL_RANK', '1')
    with standin_gpu():
        torch.cuda.set_device.side_effect = choose
        torch.cuda.device_count.return_value = 2
        torch.cuda.is_initialized.return_value = False
        assert pick_device(None).index == 1
        torch.cuda.is_initialized.return_value = True
        assert pick_device(None).index == 1


def test_mps_is_refused_before_any_work():
    with pytest.raises(ValueError, match="Pass device='cpu'"):
        ColdStartClassifier(device='mps').fit(small_graph())


@pytest.mark.parametrize('backend', ['undefined', 'nccl', 'gloo'])
def test_messages_never_use_the_users_group(backend, monkeypatch):
    dist = mock.Mock(**{'get_backend.return_value': backend})
    dist.new_group.side_effect = lambda backend, timeout: backend
    monkeypatch.setattr('torch_geometric_cold.training.runtime.dist', dist)
    runtime = Runtime(0, torch.device('cpu'), False, False, 0, 2)
    runtime.broadcast(torch.ones(1))
    runtime.gather(torch.ones(1))
    assert dist.broadcast_object_list.call_args.args[-1] == 'gloo'
    assert dist.all_gather_object.call_args.args[-1] == 'gloo'
    assert runtime.gradient_group() == 'gloo'


@pytest.mark.parametrize('gpus, group', [('ab', 'nccl'), ('aa', 'gloo')])
def test_nccl_needs_a_gpu_for_each_process(gpus, group, monkeypatch):
    def gather(out, *_):
        out[:] = gpus

    monkeypatch.setattr('torch.distributed.all_gather_object', gather)
    monkeypatch.setattr('torch.distributed.is_nccl_available', lambda: True)
    monkeypatch.setattr('torch.cuda.get_device_properties', mock.Mock())
    monkeypatch.setattr(
        'torch_geometric_cold.training.runtime.process_group', lambda name: name
    )
    assert (
        Runtime(0, torch.device('cuda', 0), False, False, 0, 2).gradient_group()
        == group
    )

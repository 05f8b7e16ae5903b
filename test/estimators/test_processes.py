"""Fits that span processes: side by side, or one after another's death."""

import os
import subprocess
import sys
import time

import pytest
import torch

from helpers import (
    BOOK_FEATURES,
    ESTIMATORS,
    ROOT,
    books,
    other_eigenvectors,
    output,
    python,
    quick,
    same_weights,
    small_graph,
)
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.data import from_table
from torch_geometric_cold.evaluation import linear_probe

ENVIRONMENT = {
    **os.environ,
    'PYTHONPATH': str(ROOT / 'test'),
    'GLOO_SOCKET_IFNAME': 'lo0' if sys.platform == 'darwin' else 'lo',
}
WORKER = """
import os, sys, time, torch, torch_geometric_cold as cold
from helpers import quick, small_graph
from torch_geometric_cold.training.checkpoint import Checkpoint
from torch_geometric_cold.nn.experts import MixtureOfExperts

reset = MixtureOfExperts.reset_parameters
def with_idle_expert(self, generator=None):
    reset(self, generator)
    self.position_gate.data[:, :1] = -1e4
MixtureOfExperts.reset_parameters = with_idle_expert

rank = os.environ['RANK']
sys.stderr.isatty = lambda: True
remove = Checkpoint.remove
def remove_late(self):
    time.sleep(rank == '0')  # The other process must not run ahead.
    remove(self)
Checkpoint.remove = remove_late

torch.manual_seed(int(rank))
for kind in (cold.ColdStartEmbedder, cold.ColdStartClassifier):
    model = quick(kind, seed=None, epochs=30, lr=0.01, verbose=True)
    model.set_params(device='cpu')
    if kind is cold.ColdStartClassifier:
        model.set_params(num_experts=6)
    model.fit(small_graph(1001), checkpoint='fit.pt')
    model.save(f'{kind.__name__}-{rank}.pt')
    torch.save(model.network_.state_dict(), f'{kind.__name__}-{rank}.state')

model = quick(cold.ColdStartLinkPredictor, device='cpu').fit(small_graph())
torch.save(model.predict(small_graph()), f'links-{rank}.state')

# Fewer nodes in a batch than there are processes.
model = quick(cold.ColdStartClassifier, epochs=1, batch_size=1, device='cpu')
model.fit(small_graph(30))
"""


def torchrun(script, folder):
    (folder / 'worker.py').write_text(script)
    return python(
        '-m',
        'torch.distributed.run',
        '--nproc-per-node=2',
        '--rdzv-backend=c10d',
        '--rdzv-endpoint=127.0.0.1:0',
        '--local-addr=127.0.0.1',
        'worker.py',
        cwd=folder,
        env=ENVIRONMENT,
    )


def test_two_processes(tmp_path):
    done = torchrun(WORKER, tmp_path)
    assert done.stderr.count(' 0/30 ') == 2  # One bar for each estimator.
    assert sorted(path.name for path in tmp_path.glob('*.pt')) == [
        'ColdStartClassifier-0.pt',
        'ColdStartEmbedder-0.pt',
    ]

    torch.testing.assert_close(
        *(torch.load(tmp_path / f'links-{rank}.state') for rank in (0, 1))
    )
    data = small_graph(1001)
    for kind in (ColdStartEmbedder, ColdStartClassifier):
        states = [
            torch.load(tmp_path / f'{kind.__name__}-{rank}.state')
            for rank in (0, 1)
        ]
        torch.testing.assert_close(*states, atol=0, rtol=0)
        together, alone = (
            linear_probe(
                output(model, data),
                data.y,
                data.train_mask,
                data.val_mask,
                data.test_mask,
            )['micro_f1']
            for model in (
                kind.load(tmp_path / f'{kind.__name__}-0.pt'),
                quick(kind, epochs=30, lr=0.01).fit(data),
            )
        )
        assert together > alone - 0.05 > 0.7


UNLIKE_WORKER = """
import pytest, torch, torch.distributed as dist
from helpers import *
from torch_geometric_cold.data import from_table

dist.init_process_group()
rank, table = dist.get_rank(), books(300)
data = from_table(table, BOOK_FEATURES, label='genre', relations=['author'])

def fit_all():
    return [
        output(quick(kind, device='cpu').fit(data), table)
        for kind in ESTIMATORS[:3]
    ]

alike = fit_all()
if rank == 1:
    torch.linalg.eigh = other_eigenvectors
torch.testing.assert_close(fit_all(), alike, atol=1e-3, rtol=0)

model = quick(ColdStartClassifier, device='cpu', warm_start=True).fit(data)
later = books(60, seed=1)
model.fit(from_table(later, BOOK_FEATURES, label='genre', relations=['author']))
assert 'rehearsal' in model.history_[0]

from torch_geometric_cold.features import tokens
tokens.DENSE_ROWS = 20
finish = ColdStartClassifier._finish_once  # Which sends the first's weights.
def compare_tables(self, job, prepared, objective):
    tables = [x.weight for x in prepared.network.tokenizers if x.sparse]
    assert tables and all(table.any() for table in tables)
    torch.testing.assert_close(*job.runtime.gather(tables), atol=0, rtol=0)
    return finish(self, job, prepared, objective)
ColdStartClassifier._finish_once = compare_tables
quick(ColdStartClassifier, device='cpu').fit(data)

model = quick(ColdStartClassifier, device='cpu')
with pytest.raises(ValueError, match='two or more classes'):
    model.fit(data, torch.zeros(300))
with pytest.raises(ValueError, match="Give 'ColdStartSplit' a seed"):
    model.fit(ColdStartSplit(seed=rank)(data))
dist.destroy_process_group()
"""


def test_processes_on_unlike_hardware_share_one_model_and_its_errors(tmp_path):
    torchrun(UNLIKE_WORKER, tmp_path)


@pytest.mark.parametrize('estimator', ESTIMATORS[:2])
def test_a_fit_resumes_on_other_hardware(estimator, tmp_path, monkeypatch):
    table, path = books(300), tmp_path / 'fit.pt'
    data = from_table(table, BOOK_FEATURES, label='genre', relations=['author'])
    expected = output(quick(estimator).fit(data), table)
    with pytest.raises(ZeroDivisionError):
        quick(estimator).fit(data, checkpoint=path, callback=lambda _: 1 / 0)
    monkeypatch.setattr(torch.linalg, 'eigh', other_eigenvectors)
    resumed = quick(estimator).fit(data, checkpoint=path)
    torch.testing.assert_close(
        output(resumed, table), expected, atol=1e-3, rtol=0
    )


def test_a_killed_fit_resumes_exactly(kind, tmp_path):
    options, path = (
        {'epochs': 60, 'patience': 60, 'device': 'cpu'},
        tmp_path / 'fit.pt',
    )
    process = subprocess.Popen(
        [
            sys.executable,
            '-c',
            f"""
import torch_geometric_cold as cold
from helpers import quick, small_graph
quick(cold.{kind.__name__}, **{options}).fit(small_graph(), checkpoint='fit.pt')
""",
        ],
        cwd=tmp_path,
        env=ENVIRONMENT,
    )
    while not path.exists() and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.wait()
    saved = torch.load(path)
    saved['state']['history'][0]['mark'] = 1.0
    torch.save(saved, path)

    with pytest.raises(ValueError, match='other settings'):
        quick(kind, **options, lr=0.5).fit(small_graph(), checkpoint=path)
    with pytest.raises(ValueError, match='other data'):
        quick(kind, **options).fit(small_graph(seed=1), checkpoint=path)
    for change in (torch.neg, lambda x: x.flip(0)):
        changed = small_graph()
        changed.x_text = change(changed.x_text)
        with pytest.raises(ValueError, match='other data'):
            quick(kind, **options).fit(changed, checkpoint=path)
    resumed = quick(kind, **options).fit(small_graph(), checkpoint=path)
    assert 'mark' in resumed.history_[0] and not path.exists()
    assert same_weights(resumed, quick(kind, **options).fit(small_graph()))


def test_a_checkpoint_never_overwrites_a_model(kind, fitted, tmp_path):
    fitted.save(tmp_path / 'model.pt')
    with pytest.raises(ValueError, match='not a checkpoint'):
        quick(kind).fit(small_graph(), checkpoint=tmp_path / 'model.pt')

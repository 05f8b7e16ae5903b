import errno
import os
import stat
from decimal import Decimal

import numpy as np
import pytest
import torch

from helpers import RunsCode, path, python
from torch_geometric_cold.data import load_graph, save_graph
from torch_geometric_cold.utils import memory, require_memory

linux = pytest.mark.skipif(not memory.psutil.LINUX, reason='needs Linux')


def test_numpy_and_decimals_load_back(tmp_path):
    data = path(
        x=np.eye(3),
        year=np.int64(7),
        node_id=[Decimal('1.10'), np.str_('b'), np.int8(3)],
        names=np.array(['a', 'b']),
    )
    save_graph(data, tmp_path / 'graph.pt')
    found = load_graph(tmp_path / 'graph.pt')
    assert torch.equal(found.x, torch.eye(3).double())
    assert (found.year, found.node_id, found.names) == (
        7,
        ['1.10', 'b', 3],
        ['a', 'b'],
    )


def test_what_would_not_load_is_not_saved(tmp_path):
    file = tmp_path / 'graph.pt'
    save_graph(path(), file)
    with pytest.raises(ValueError, match='was not written'):
        save_graph(path(note=RunsCode(tmp_path / 'ran')), file)
    assert load_graph(file).num_nodes == 3 and list(tmp_path.iterdir()) == [
        file
    ]


@linux
def test_a_save_clears_leftovers_and_keeps_the_mode(tmp_path):
    file = tmp_path / 'graph.pt'
    file.touch(0o600)
    python(
        '-c',
        """
import os
from torch_geometric_cold.utils.files import atomic_write
with atomic_write('graph.pt'):
    os._exit(0)
""",
        cwd=tmp_path,
    )
    assert len(os.listdir(tmp_path)) == 2
    save_graph(path(), file)
    assert (
        os.listdir(tmp_path) == ['graph.pt']
        and stat.S_IMODE(file.stat().st_mode) == 0o600
    )


@linux
def test_a_full_disk_names_the_path(tmp_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match='graph.pt') as caught:
            save_graph(path(x=torch.ones(3, 2**19)), tmp_path / 'graph.pt')
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG and not os.listdir(tmp_path)


@linux
def test_the_limit_of_the_address_space_counts():
    import resource

    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS,
        (memory.psutil.Process().memory_info().vms + 2**28, limits[1]),
    )
    try:
        require_memory(2**26, 'Tokens', '')
        with pytest.raises(MemoryError, match='0.3 GB are free'):
            require_memory(2**29, 'Tokens', '')
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@linux
@pytest.mark.parametrize(
    'line, limit, usage',
    [
        ('0::/job/step', 'job/memory.max', 'anon'),
        ('4:memory:/job', 'memory/memory.limit_in_bytes', 'total_rss'),
    ],
)
def test_a_containers_limit_counts(line, limit, usage, tmp_path, monkeypatch):
    (tmp_path / limit).parent.mkdir()
    (tmp_path / limit).write_text('300000000\n')
    (tmp_path / limit).with_name('memory.stat').write_text(
        f'file 5\n{usage} 100000000\n'
    )
    (tmp_path / 'list').write_text(f'{line}\n')
    monkeypatch.setattr(memory, 'CGROUP_LIST', tmp_path / 'list')
    monkeypatch.setattr(memory, 'CGROUP_ROOT', tmp_path)
    with pytest.raises(MemoryError, match='0.2 GB are free'):
        require_memory(2.5e8, 'Tokens', '')

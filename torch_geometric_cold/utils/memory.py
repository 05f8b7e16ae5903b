import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

BLOCK_ELEMENTS = 2**23
CGROUP_LIST, CGROUP_ROOT = Path('/proc/self/cgroup'), Path('/sys/fs/cgroup')


def blocks(
    length: int, cost: int, budget: int = BLOCK_ELEMENTS
) -> Iterator[slice]:
    """Cuts :obj:`range(length)` into slices of at most :obj:`budget`
    elements, where each index takes :obj:`cost` of them.
    """
    step = max(budget // max(cost, 1), 1)
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))


def uneven_blocks(costs: Tensor, budget: int) -> list[slice]:
    """Like :func:`blocks`, where each index has a cost of its own. A slice
    exceeds the budget by less than the cost of its last index.
    """
    group = (costs.cumsum(0) - costs) // budget
    ends = group.unique_consecutive(return_counts=True)[1].cumsum(0).tolist()
    return [slice(*pair) for pair in pairwise([0, *ends])]


def require_memory(
    size: float, what: str, remedy: str, device: torch.device | None = None
) -> None:
    """Refuses a job that needs more bytes than the device has free."""
    if size < 2**24:  # Asking would cost more than so small a job.
        return
    if device is not None and device.type == 'cuda':
        cached = torch.cuda.memory_reserved(
            device
        ) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
    else:
        free = min(psutil.virtual_memory().available, *_process_headroom())
    if size > free:
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, and "
            f"{max(free, 0) / 1e9:,.1f} GB are free. {remedy}"
        )


def _process_headroom() -> Iterator[float]:
    """The bytes left under ``ulimit`` and under a container's limit."""
    yield math.inf
    process = psutil.Process()
    if not psutil.LINUX:
        return
    usage = process.memory_info()
    for kind, used in (
        (psutil.RLIMIT_AS, usage.vms),
        (psutil.RLIMIT_DATA, usage.data),
    ):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - used
    for line in _read(CGROUP_LIST).splitlines():
        _, controllers, group = line.split(':', 2)
        if controllers not in ('', 'memory'):
            continue
        # The files of cgroup version 1, or else of version 2.
        name, key = (
            ('memory.limit_in_bytes', 'total_rss')
            if controllers
            else ('memory.max', 'anon')
        )
        for folder in (Path(group), *Path(group).parents):
            folder = CGROUP_ROOT / controllers / folder.relative_to('/')
            if (text := _read(folder / name).strip()).isdigit():
                stat = dict(
                    map(str.split, _read(folder / 'memory.stat').splitlines())
                )
                yield int(text) - int(
                    stat.get(key, 0)
                )  # The file cache can go.


def _read(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ''


def empty(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """NumPy asks the system for huge pages and torch does not, so NumPy's
    large arrays are several times quicker to touch first.
    """
    size = math.prod(shape) * dtype.itemsize
    if device.type != 'cpu' or size < 2**22:
        return torch.empty(*shape, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(size, np.uint8)).view(dtype).view(*shape)


def nonzero_positions(x: Tensor) -> Tensor:
    if x.device.type != 'cpu' or x.dtype == torch.bfloat16:
        return x.nonzero()[:, 0]
    array = x.detach().numpy()  # Likewise, and NumPy scans a mask far quicker.
    if x.dtype == torch.bool:
        return torch.from_numpy(np.flatnonzero(array))
    # Skipping eight zeros at a time halves the scan of a bag of words.
    mask = np.zeros(-(-len(array) // 8), np.uint64)
    np.not_equal(array, 0, out=mask.view(bool)[: len(array)])
    words = np.flatnonzero(mask != 0)
    inside = np.flatnonzero(mask[words].view(bool))
    return torch.from_numpy(words[inside >> 3] << 3 | inside & 7)


def move(x: Tensor, device: torch.device) -> Tensor:
    """Sends to a GPU without making the host wait for it."""
    return x.to(device, non_blocking=device.type == 'cuda')


def move_all(content: Any, device: torch.device | str) -> Any:
    """Moves the tensors in nested dicts and lists."""
    if isinstance(content, dict):
        return {key: move_all(part, device) for key, part in content.items()}
    if isinstance(content, list):
        return [move_all(part, device) for part in content]
    return content.to(device) if isinstance(content, Tensor) else content


def gather(values: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Unlike :func:`torch.index_select` on a vector, this uses every thread."""
    if values.requires_grad:
        return values.take(index)
    out = (
        empty(index.shape, values.dtype, values.device) if out is None else out
    )
    return torch.take(values, index, out=out)


def allocate(
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    mmap_dir: str | os.PathLike | None,
) -> Tensor:
    """Returns room for tokens, in memory or in a file under :obj:`mmap_dir`
    that vanishes with the tensor.
    """
    size = math.prod(shape) * dtype.itemsize
    if mmap_dir is not None and size > 0:
        with tempfile.TemporaryFile(dir=Path(mmap_dir)) as file:
            raw = np.memmap(file, np.uint8, 'w+', shape=size)
        return torch.from_numpy(raw).view(dtype).view(*shape)
    require_memory(
        size,
        f"Tokens of shape {list(shape)}",
        "Use narrower features, or 'MultiHopTokens' with "
        "'dtype=torch.bfloat16' or 'mmap_dir'",
        device,
    )
    return empty(shape, dtype, device)

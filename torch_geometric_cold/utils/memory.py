import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

BLOCK_ELEMENTS = 2**23


def blocks(
    length: int, cost: int, budget: int = BLOCK_ELEMENTS
) -> Iterator[slice]:
    """Cuts :obj:`range(length)` into slices of at most :obj:`budget`
    elements, where each index takes :obj:`cost` of them.
    """
    step = max(budget // max(cost, 1), 1)
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuses a job that needs more bytes than the host has free."""
    free = psutil.virtual_memory().available
    if size > free:
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, and "
            f"{free / 1e9:,.1f} GB are free. {remedy}"
        )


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


def true_positions(mask: Tensor) -> Tensor:
    if mask.device.type == 'cpu':  # Likewise, and with a quicker scan.
        return torch.from_numpy(np.flatnonzero(mask.numpy()))
    return mask.nonzero()[:, 0]


def gather(values: Tensor, index: Tensor) -> Tensor:
    out = empty(index.shape, values.dtype, values.device)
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
    if device.type == 'cpu':
        require_memory(
            size,
            f"Tokens of shape {list(shape)}",
            "Make them with 'MultiHopTokens(dtype=torch.bfloat16)' or "
            "'MultiHopTokens(mmap_dir=...)', or use narrower features",
        )
    return empty(shape, dtype, device)
